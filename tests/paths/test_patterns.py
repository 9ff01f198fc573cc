"""Typical lists of ignore patterns match the same real files as they do in git."""

import subprocess

import pytest

from compsuite.paths.patterns import Patterns

PATHS = [
    "a.tmp",
    "keep.tmp",
    "cache/x",
    "cache/keep.tmp",
    "d/cache",
    "d/e/f.wav",
    "f.wav",
    "d/[x]",
    "new\nline.tmp",
]


@pytest.mark.parametrize(
    "lines",
    [
        ["*.tmp", "!keep.tmp"],
        ["cache/", "!keep.tmp"],
        ["cache"],
        ["outputs/**/*.wav"],
        ["outputs/*", "!outputs/d", "outputs/d/e/"],
        ["outputs/cache/**", "!outputs/cache/keep.tmp"],
        ["/f.wav", r"\[x\]"],
    ],
    ids=str,
)
def test_patterns_match_as_they_do_in_git(site, lines):
    for name in PATHS:
        site.write(name)
    (site.home / ".gitignore").write_text("\n".join(lines))
    subprocess.run(["git", "init", "-q"], check=True)
    command = ["git", "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "outputs"]
    ignored = subprocess.check_output(command, text=True).split("\0")[:-1]
    patterns = Patterns(lines, [str(site.root)])
    assert {f"outputs/{name}" for name in PATHS if patterns.match(f"{site.root}/{name}", False)} == set(
        ignored
    )
