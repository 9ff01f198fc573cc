"""The base file of a pruned folder. It is taken on trust at first; the pass must then find its records."""

from dataclasses import dataclass, field

from compsuite.verify import names
from compsuite.verify.folder import Digest, Folder, Unusable
from compsuite.verify.records import dig, parse

LINE_BYTES = 64 << 20


@dataclass
class Base:
    name: str = ""
    day: str = ""
    files: dict[str, Digest] = field(default_factory=dict)
    config: object = None
    altered: list[str] = field(default_factory=list)
    """The files that were not as recorded when their WRITE records were pruned."""


def read_base(folder: Folder) -> Base:
    """As much of the newest base file as can be read. Its hash is checked like any whole file's."""
    name = max(filter(names.BASE.fullmatch, folder.walk("provenance")), default=None)
    if name is None:
        return Base()
    base = Base(name, name.removeprefix("provenance/base-").removesuffix(".json"))
    try:
        with folder.open(name) as stream:
            head, state = (stream.readline(LINE_BYTES).rstrip(b",\n") for _ in range(2))
    except Unusable:
        return base
    base.config = dig(parse(b"{%b}" % state), "state", "config")
    files = dig(parse(head + b"}"), "files")
    for item in files if isinstance(files, list) else []:
        target, sha256, size = (dig(item, key) for key in ("target", "sha256", "bytes"))
        if type(target) is str and type(size) is int and size >= 0 and names.stays_inside(target):
            base.files[target] = Digest(str(sha256), size)
            base.altered += [target] if dig(item, "altered") else []
    return base
