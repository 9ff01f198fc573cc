"""Where the writer says that it wrote: never under a root, and never outside the log folder."""

import posixpath

from compsuite.verify import names
from compsuite.verify.commits import Commit
from compsuite.verify.records import dig, strings
from compsuite.verify.report import Criterion, Report, quote


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def check_targets(commit: Commit, config: object, report: Report) -> None:
    roots, logs = strings(dig(config, "watch", "roots")), dig(config, "logs", "dir")
    for line, _, write in commit.by_verb["WRITE"]:
        target = write["target"]
        if target.startswith("sink:"):
            continue
        path = posixpath.normpath(posixpath.join(logs if isinstance(logs, str) else "", target))
        for root in roots:
            if is_within(path, root):
                expected = f"no write under the root {quote(root)}"
                report.fail(Criterion.ROOTS, commit.file, line, expected, f"one to {quote(path)}")
        if not names.stays_inside(target):
            report.fail(Criterion.BYTES, commit.file, line, "a target inside the log folder", quote(target))
