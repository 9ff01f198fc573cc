"""The text of a finding's file: TOML front matter, and then its evidence and history in Markdown."""

import re
from typing import Any

from compsuite.records.text import escape_controls, pluralize, quote
from compsuite.reflection.markdown import page, plain, table
from compsuite.state.acceptance import ATTRIBUTES, Criterion, lacks_attributes
from compsuite.state.findings import Finding

_TEXT_BY_TEST = {
    "gone": "{} is gone",
    "back": "{} is there",
    "folder": "{} is a folder again",
    "readable": "{} is readable, or gone",
    "not-setuid": "{} is not setuid or setgid, or gone",
    "not-world-writable": "{} is not world-writable, or gone",
    "attributes": "{} is gone",
    "listable": "{} is back and readable",
    "delivered": "the sink {} has delivered every Error",
}
# What must be escaped in the front matter: its closing `+++`, and what a viewer could show as a tag or link.
_MAY_BE_MARKUP = re.compile(r"\+(?=\+\+)|<|(?<=\])\(")


def describe_criterion(criterion: Criterion) -> str:
    """Say in words what a criterion requires."""
    words = _TEXT_BY_TEST[criterion["test"]].format(quote(criterion["subject"]))
    test, sha256 = criterion["test"], criterion.get("sha256")
    more = [f"has its hash back: {sha256}"] if sha256 else []
    if lacks_attributes(criterion) and (sha256 or test != "gone"):
        more.append("has the mode and owner that the ledger shows before the Error")
    elif "mode" in criterion and (sha256 or test != "gone"):
        mode = criterion["mode"] + ("" if "exact" in criterion else " or a stricter one")
        more.append(f"has mode {mode} and owner {criterion['uid']}:{criterion['gid']}")
    if "not_world_writable" in criterion and not lacks_attributes(criterion):
        more.append("is not world-writable")
    joint = ", or " if test in ("gone", "attributes") else ", and "
    return words + joint + ", and ".join(more) if more else words


def describe_tested(tested: int, finding: Finding) -> str:
    """Say how much of a finding was tested, so that nobody assumes that all of it was."""
    noun = "Error" if finding.confidence == "observed" else "audit result"
    rest = f"; a person must judge the other {finding.count - tested}" if tested < finding.count else ""
    return f"{tested} of {pluralize(finding.count, noun)} tested{rest}"


def front_matter(finding: Finding) -> dict[str, Any]:
    """Return the fields that head a finding's file. `findings --json` and a drain's worker get the same."""
    # Where the first Error's mode and owner are not known, those that a later Error gave would mislead.
    unknown = dict.fromkeys(ATTRIBUTES) if finding.needs_lookup else {}
    acceptance = [
        describe_criterion(it | unknown if "mode" in it else it) for it in finding.criteria.values()
    ]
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
        "tested": finding.tested,
        "relates_to": [place for place, _ in finding.citations],
        "acceptance": acceptance,
    } | ({"actors": finding.actors} if finding.actors else {})


def finding_page(finding: Finding) -> bytes:
    """Render a finding's file."""
    import tomli_w

    toml = "\n".join(map(escape_controls, tomli_w.dumps(front_matter(finding)).split("\n")))
    toml = _MAY_BE_MARKUP.sub(lambda match: f"\\u{ord(match[0]):04x}", toml)
    counted = "Errors" if finding.confidence == "observed" else "Audits that found it"
    actors = [(plain(name), count) for name, count in finding.actors.items()]
    return page(
        f"+++\n{toml}+++",
        f"# {finding.id}: {plain(finding.title)}",
        "CompSuite writes this file from the ledger. Do not edit it: use `compsuite approve` or `reject`.",
        "## Evidence",
        f"{counted}: {finding.count}. Tested and found put right: {finding.tested}."
        f" Beyond what a program can test in full: {finding.unchecked}.",
        table(["Ledger line", "What happened"], [(place, plain(text)) for place, text in finding.citations]),
        *(["## Made by", table(["Actor", "Errors"], actors)] if actors else []),
        "## History",
        table(
            ["Time", "Act", "Who", "Reason"],
            [
                (action["ts"], action["act"], plain(action["who"]), plain(action["reason"]))
                for action in finding.history
            ],
        ),
    )
