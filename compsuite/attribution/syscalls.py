"""What a system call does to an existing file that it names.

Calls that add or remove a name need no table, since their PATH lines say so.
"""

import re

from compsuite.attribution.calls import AUDIT_KEY, FORK_KEY, Effect

# These flags of `open` are the same on all the processors below.
_O_ACCMODE, _O_TRUNC, _O_TMPFILE = 0o3, 0o1000, 0o20000000

_EFFECTS = {
    name: effect
    for effect, names in {
        Effect.TRUNCATE: "creat truncate truncate64",
        Effect.CHMOD: "chmod fchmod fchmodat fchmodat2",
        Effect.CHOWN: "chown fchown lchown fchownat chown32 fchown32 lchown32",
        Effect.XATTR: "setxattr lsetxattr fsetxattr setxattrat"
        " removexattr lremovexattr fremovexattr removexattrat",
        Effect.UTIME: "utime utimes futimesat utimensat utimensat_time64",
    }.items()
    for name in names.split()
}


def _numbers(text: str) -> dict[bytes, str]:
    shared = "openat2=437 fchmodat2=452 setxattrat=463 removexattrat=466"
    pairs = (pair.split("=") for pair in f"{text} {shared}".split())
    return {number.encode(): name for name, number in pairs}


_32_BIT = (
    "open=5 creat=8 chmod=15 lchown=16 utime=30 truncate=92 fchmod=94 fchown=95 chown=182 truncate64=193"
    " lchown32=198 fchown32=207 chown32=212 setxattr=226 lsetxattr=227 fsetxattr=228 removexattr=235"
    " lremovexattr=236 fremovexattr=237 utimensat_time64=412"
)
_GENERIC = _numbers(
    "setxattr=5 lsetxattr=6 fsetxattr=7 removexattr=14 lremovexattr=15 fremovexattr=16 truncate=45 fchmod=52"
    " fchmodat=53 fchownat=54 fchown=55 openat=56 utimensat=88 open_by_handle_at=265"
)
# By the `arch` field. On any other processor the names come from auditd's ENRICHED format.
_NAMES = {
    b"c000003e": _numbers(  # x86-64
        "open=2 truncate=76 creat=85 chmod=90 fchmod=91 chown=92 fchown=93 lchown=94 utime=132 setxattr=188"
        " lsetxattr=189 fsetxattr=190 removexattr=197 lremovexattr=198 fremovexattr=199 utimes=235 openat=257"
        " fchownat=260 futimesat=261 fchmodat=268 utimensat=280 open_by_handle_at=304"
    ),
    b"40000003": _numbers(  # x86
        f"{_32_BIT} utimes=271 openat=295 fchownat=298 futimesat=299 fchmodat=306 utimensat=320"
        " open_by_handle_at=342"
    ),
    b"40000028": _numbers(  # ARM
        f"{_32_BIT} utimes=269 openat=322 fchownat=325 futimesat=326 fchmodat=333 utimensat=348"
        " open_by_handle_at=371"
    ),
    b"c00000b7": _GENERIC,  # ARM64
    b"c00000f3": _GENERIC,  # RISC-V
}
_ENRICHED_NAME = re.compile(rb"\x1d[^\x1d]{0,40}?SYSCALL=(\w{1,40})")
_OUR_KEY = f' key="{AUDIT_KEY}"'.encode()
_FORK_KEY = f' key="{FORK_KEY}"'.encode()


def effect_of(arch: bytes, number: bytes, a1: bytes, a2: bytes, process: bytes) -> Effect | None:
    """The effect of a call, from the fields of its SYSCALL line. None if it changes nothing.

    Other rules may log reads and program starts. So a call that is not known counts only under our own key.
    """
    if names := _NAMES.get(arch):
        name = names.get(number, "")
    else:
        name = found[1].decode() if (found := _ENRICHED_NAME.search(process)) else ""
    if name in ("openat", "open", "open_by_handle_at"):
        flags = int(a1 if name == "open" else a2, 16)
        if flags & _O_TMPFILE:
            return Effect.CREATE
        return Effect.TRUNCATE if flags & _O_TRUNC else Effect.OPEN if flags & _O_ACCMODE else None
    if name == "openat2":  # Its flags are not among the arguments.
        return Effect.OPEN if has_our_key(process) else Effect.UNKNOWN
    return _EFFECTS.get(name) or (Effect.UNKNOWN if has_our_key(process) else None)


def has_our_key(fields: bytes) -> bool:
    """Whether a line was logged under the key of our rules."""
    return _OUR_KEY in fields


def has_fork_key(fields: bytes) -> bool:
    return _FORK_KEY in fields
