"""Recognizes programs and scripts by the chunks that are read to hash a file."""

from compsuite.records.entry import EXECUTABLE, PLAIN, SCRIPT

# This much is read of a file that is too large to hash, or padding would hide a program.
HEAD_BYTES = 4096

_ELF = b"\x7fELF"
_MACH_O = (b"\xfe\xed\xfa\xce", b"\xfe\xed\xfa\xcf", b"\xce\xfa\xed\xfe", b"\xcf\xfa\xed\xfe")
_UNIVERSAL = (b"\xca\xfe\xba\xbe", b"\xca\xfe\xba\xbf")
# A Java class starts like a universal binary. The next four bytes are its version, which is at least this,
# while a binary has its small number of parts there.
_FIRST_JAVA_VERSION = 45
_PE_POINTER = slice(0x3C, 0x40)
_PE_SIGNATURE = b"PE\0\0"
_STARTS = (b"#!", b"MZ", _ELF, *_MACH_O, *_UNIVERSAL)


class Sniffer:
    """Finds out whether a file is a program or a script.

    Feed it the file's chunks in order, and then read `content`. Call `reset` before the next file.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.content = PLAIN
        self._offset = 0
        self._pe_at: int | None = None

    def feed(self, chunk: bytes) -> None:
        if self._offset == 0 and chunk.startswith(_STARTS):
            self._take_head(chunk)
        if self._pe_at is not None:
            start = self._pe_at - self._offset
            self._pe += chunk[max(0, start) : max(0, start + len(_PE_SIGNATURE))]
            if self._pe == _PE_SIGNATURE:
                self.content = EXECUTABLE
        self._offset += len(chunk)

    def _take_head(self, head: bytes) -> None:
        if head.startswith(b"#!"):
            self.content = SCRIPT
        elif head.startswith(b"MZ"):
            # Plain text may start with MZ too. A Windows program also has the offset of its PE signature
            # here, and the signature may lie anywhere in the file.
            if len(head) >= _PE_POINTER.stop:
                self._pe_at, self._pe = int.from_bytes(head[_PE_POINTER], "little"), b""
        elif not head.startswith(_UNIVERSAL) or int.from_bytes(head[4:8], "big") < _FIRST_JAVA_VERSION:
            self.content = EXECUTABLE
