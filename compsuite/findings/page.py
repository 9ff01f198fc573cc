"""A finding as its front matter, and as its file."""

import re
from typing import Any

from compsuite.records.text import escape_controls, quote
from compsuite.reflection.markdown import code, page, table
from compsuite.state.acceptance import Criterion
from compsuite.state.findings import Finding

_WORDS = {
    "gone": "{} is gone",
    "back": "{} is there",
    "folder": "{} is a folder again",
    "readable": "{} is readable, or gone",
    "not-setuid": "{} is not setuid or setgid, or gone",
    "not-world-writable": "{} is not world-writable, or gone",
    "listable": "{} is back and readable",
    "delivered": "the sink {} has delivered every Error",
}
# In a TOML string: what could pass for the closing fence, or in a Markdown viewer for a tag or a link.
_LIVE = re.compile(r"\+(?=\+\+)|<|(?<=\])\(")


def so_many(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def in_words(criterion: Criterion) -> str:
    words = _WORDS[criterion["test"]].format(quote(criterion["subject"]))
    if sha256 := criterion.get("sha256"):
        return f"{words}{', or' if criterion['test'] == 'gone' else ' and'} has its hash back: {sha256}"
    return words


def front_matter(finding: Finding) -> dict[str, Any]:
    acceptance = [in_words(criterion) for criterion in finding.criteria.values()]
    if finding.has_more_criteria:
        acceptance.append("the same holds for the rest of its evidence")
    return {
        "id": finding.id,
        "status": finding.status,
        "priority": finding.priority,
        "owner": finding.owner,
        "source": "escalation" if finding.confidence == "observed" else "audit",
        "confidence": finding.confidence,
        "created": finding.created,
        "updated": finding.updated,
        "title": finding.title,
        "rule": finding.rule,
        "root": finding.root,
        "count": finding.count,
        "unchecked": finding.unchecked,
        "relates_to": [place for place, _ in finding.citations],
        "acceptance": acceptance,
    }


def finding_page(finding: Finding) -> bytes:
    import tomli_w

    toml = "\n".join(map(escape_controls, tomli_w.dumps(front_matter(finding)).split("\n")))
    toml = _LIVE.sub(lambda match: f"\\u{ord(match[0]):04x}", toml)
    counted = "Errors" if finding.confidence == "observed" else "Audits that found it"
    return page(
        f"+++\n{toml}+++",
        f"# {finding.id}: {code(finding.title)}",
        "CompSuite writes this file from the ledger. Do not edit it: use `compsuite approve` or `reject`.",
        "## Evidence",
        f"{counted}: {finding.count}. With no criterion that a program can test: {finding.unchecked}.",
        table(["Place", "Says"], [(place, code(text)) for place, text in finding.citations]),
        "## History",
        table(
            ["Time", "Act", "Who", "Reason"],
            [(act["ts"], act["act"], code(act["who"]), code(act["reason"])) for act in finding.history],
        ),
    )
