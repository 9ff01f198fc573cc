"""The rules that make auditd log the changes under the roots, in the form of `/etc/audit/rules.d/`."""

import os
import platform
import struct
from collections.abc import Iterator

from compsuite.attribution.calls import AUDIT_KEY, FORK_KEY
from compsuite.config.actors import AncestorCondition
from compsuite.config.model import Config
from compsuite.config.resolving import matches_of, real_root
from compsuite.errors import UsageError
from compsuite.paths.roots import Root
from compsuite.paths.tree import parent_of
from compsuite.records.text import as_text, escape_controls

_HEADER = """\
# The audit rules for CompSuite's [attribution]. Print them again whenever a root changes:
#   compsuite service audit-rules >/etc/audit/rules.d/compsuite.rules && augenrules --load
"""


def audit_rules(config: Config) -> str:
    """The text of the rules file. Raises UsageError for a root that no rule can name."""
    arch = "b64" if struct.calcsize("P") == 8 else "b32"
    lines, folders = [], set(map(real_root, config.root_set.top_folders))
    for path in dict.fromkeys(path for root in config.root_set.all for path in _audited_paths(root)):
        is_file = not os.path.isdir(path) and path not in folders
        place = f"-F {'path' if is_file else 'dir'}={_escaped(path)}"
        lines.append(f"-a always,exit {place} -F perm=wa -k {AUDIT_KEY}\n")
        # To the kernel, setting a file's times is neither a write nor a change of attributes.
        lines.append(f"-a always,exit -F arch={arch} -S utimensat {place} -k {AUDIT_KEY}\n")
    if any(
        rule.as_data().get(key) for rule in config.rules if rule.enabled for key in AncestorCondition.keys
    ):
        lines += (
            f"-a always,exit -F arch={arch} {calls} -F euid=0 -k {FORK_KEY}\n" for calls in _fork_calls()
        )
    return _HEADER + "".join(lines)


def _audited_paths(root: Root) -> list[str]:
    """What stands for a root in audit rules, which know no globs and need a file's folder to exist.

    A glob's parent would make auditd log all that is done there, as in the whole of `/home`.
    """
    if root.parent is None:
        return [real_root(root.path)]
    paths = sorted(matches_of(root) or ()) if root.is_glob else [root.path]
    return [
        f"{real_root(parent_of(it))}/{os.path.basename(it)}" for it in paths if os.path.isdir(parent_of(it))
    ]


def _fork_calls() -> list[str]:
    """The calls that start a process. 435 is `clone3`, and a `clone` with SIGCHLD (17) makes no thread."""
    has_fork = platform.machine().startswith(("x86", "i3", "i6", "arm", "ppc"))
    return ["-S clone -F a0&=17", "-S 435,fork,vfork" if has_fork else "-S 435"]


def audit_rule_warnings(config: Config) -> Iterator[str]:
    """What would keep the rules from doing their job."""
    if not config.attribution.audit_log:
        yield 'attribution is off. Set audit_log = "/var/log/audit/audit.log" under [attribution]'
    for root in config.root_set.top_folders:
        if not os.path.exists(root):
            yield f"the root {root} does not exist. Create it first, or auditctl may stop at its rule"


def _escaped(path: str) -> str:
    """The path as auditctl reads it from a file, where it splits a line at spaces and knows no quotes."""
    if (shown := escape_controls(as_text(path))) != path or "\\" in path:
        raise UsageError(
            f"{shown}: an audit rule cannot name a path with a backslash, a control character or bytes that"
            " are not UTF-8. Use a folder with a plainer name."
        )
    return path.replace(" ", "\\ ")
