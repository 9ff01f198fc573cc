"""The order in which keys may sign."""

from collections.abc import Sequence

from compsuite.verify.commits import Commit
from compsuite.verify.keys import fingerprint
from compsuite.verify.report import Criterion


class Signers:
    """The trusted keys, oldest first. With none given, each key in the ledger is trusted in its turn."""

    def __init__(self, keys: Sequence[bytes]) -> None:
        self.given = bool(keys)
        self.trusted = list(keys)
        self.used: list[bytes] = []
        self._position = 0

    def check(self, commit: Commit) -> None:
        if not (key := commit.signer):
            return
        if not self.given and key not in self.trusted:
            self.trusted.append(key)
        try:
            self._position = self.trusted.index(key, self._position)
        except ValueError:
            which = "an earlier key" if key in self.trusted else "a key that was not given"
            expected = f"a signature by {fingerprint(self.trusted[self._position])} or a later key"
            commit.fault(Criterion.SIGNATURES, commit.last_line, expected, f"{which}, {fingerprint(key)}")
            return
        if key not in self.used:
            self.used.append(key)
        commit.signed = True

    def overdue(self) -> tuple[str, str] | None:
        """The fingerprints of the last key and of the newest signer, if they differ."""
        if not self.used or self.trusted[self._position] == self.trusted[-1]:
            return None
        return fingerprint(self.trusted[-1]), fingerprint(self.trusted[self._position])
