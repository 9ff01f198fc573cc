"""The rules that make auditd log the changes under the roots, in the form of `/etc/audit/rules.d/`."""

import os
import struct
from collections.abc import Iterator

from compsuite.attribution.calls import AUDIT_KEY
from compsuite.config.model import Config
from compsuite.config.placement import real_root
from compsuite.errors import UsageError
from compsuite.records.text import as_text, escape_controls

_HEADER = """\
# The audit rules for CompSuite's [attribution]. Print them again whenever a root changes:
#   compsuite service audit-rules >/etc/audit/rules.d/compsuite.rules && augenrules --load
"""


def audit_rules(config: Config) -> str:
    """The text of the rules file. Raises UsageError for a root that no rule can name."""
    arch = "b64" if struct.calcsize("P") == 8 else "b32"
    lines = []
    for root in map(real_root, config.watch.roots):
        field = "path" if os.path.isfile(root) else "dir"
        place = f"-F {field}={_escaped(root)}"
        lines.append(f"-a always,exit {place} -F perm=wa -k {AUDIT_KEY}\n")
        # To the kernel, setting a file's times is neither a write nor a change of attributes.
        lines.append(f"-a always,exit -F arch={arch} -S utimensat {place} -k {AUDIT_KEY}\n")
    return _HEADER + "".join(lines)


def audit_rule_warnings(config: Config) -> Iterator[str]:
    """What would keep the rules from doing their job."""
    if not config.attribution.audit_log:
        yield 'attribution is off. Set audit_log = "/var/log/audit/audit.log" under [attribution]'
    for root in config.watch.roots:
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
