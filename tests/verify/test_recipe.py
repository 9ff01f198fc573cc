"""The recipe in docs/verification.md, run as printed."""

import pytest

from tests.verify.checks import append, needs_tools, replace, run_recipe
from tests.verify.forger import DAYS, Key, ledger_of, rechain

pytestmark = needs_tools


def test_a_folder_with_pruned_and_compressed_days(running):
    running.compress(DAYS[1])
    running.prune(DAYS[0])
    running.stop()
    assert run_recipe(running.logs, running.key.public_file)[0]


@pytest.mark.parametrize(
    ("tamper", "words"),
    [
        (lambda logs: replace(logs / ledger_of(DAYS[0]), b".txt", b".TXT"), "The chain breaks at line 6"),
        (lambda logs: rechain(logs, lambda fields: fields.update(x=1)), "Signature Verification Failure"),
        (lambda logs: rechain(logs, id, Key(logs.parent / "other.pub")), "Signature Verification Failure"),
        (lambda logs: replace(logs / f"audit-{DAYS[0]}.log", b".txt", b".TXT"), "differs after offset 0"),
        (lambda logs: append(logs / f"audit-{DAYS[0]}.log", b"{}\n"), "has bytes without a record"),
    ],
    ids=["ledger line", "rechained", "other key", "audit line", "audit line added"],
)
def test_a_tampered_folder(stopped, tamper, words):
    tamper(stopped.logs)
    holds, output = run_recipe(stopped.logs, stopped.key.public_file)
    assert not holds
    assert words in output
