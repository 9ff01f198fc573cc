"""The parser on real lines that are shuffled, cut and damaged: the log is untrusted input."""

import os
import random
import re
import tracemalloc
from collections import defaultdict
from pathlib import Path

import pytest

from compsuite.attribution.ancestry import Ancestry
from compsuite.attribution.calls import Effect
from compsuite.attribution.history import CallHistory
from compsuite.attribution.parser import AuditParser
from compsuite.attribution.processes import ActorMaker
from compsuite.records.actors import are_actors
from compsuite.records.text import dumps

RECORDED = Path(__file__).with_name("recorded.log").read_bytes()
LINES = [line + b"\n" for line in RECORDED.split(b"\n") if line.startswith(b"type=")]
APPEND_ID = re.search(rb"(audit\(\S+) .* a2=441 ", RECORDED)[1]
APPEND = b"".join(line for line in LINES if APPEND_ID in line)
PIECES = [b"\0", b"\x1d", b'"', b" ", b"=", b"\n", b"\xff", b"9" * 5000, b"-1", b"(null)", b" exe=", b"1B5B"]


class Collector(list):
    add = list.append

    def note_gap(self, ms):
        pass


def parse(*pieces):
    parser = AuditParser(touches := Collector())
    for piece in pieces:
        parser.feed(piece)
    return touches


def summary(touches):
    return sorted(
        (it.audit_id, it.effect.name, it.file, it.name or b"", it.folders, it.process) for it in touches
    )


@pytest.mark.parametrize("seed", range(10))
def test_interleaving_cutting_and_foreign_lines_change_nothing(seed):
    chance, calls, data = random.Random(seed), defaultdict(list), b""
    for line in LINES:
        calls[re.search(rb"audit\(\S+", line)[0]].append(line)
    waiting = list(calls.values())
    while waiting:
        data += chance.choice(waiting[:5]).pop(0)
        waiting = list(filter(None, waiting))
        if chance.random() < 0.1:
            # Any user can have text of their own logged, inside a line of another type.
            data += chance.choice(
                [b"type=USER msg=audit(1.000:1): msg='" + LINES[2], chance.randbytes(99) + b"\n"]
            )
    cuts = sorted(chance.sample(range(len(data)), 200))
    pieces = [data[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
    assert summary(parse(*pieces)) == summary(parse(*LINES)) != []


@pytest.mark.parametrize("seed", range(30))
def test_damaged_lines_never_raise_and_give_only_well_formed_actors(seed):
    chance, lines = random.Random(seed), LINES.copy()
    for _ in range(150):
        line = lines[at := chance.randrange(len(lines))]
        start = chance.randrange(len(line) + 1)
        piece = chance.choice([*PIECES, chance.choice(LINES)[: chance.randrange(400)], b""])
        lines[at] = line[:start] + piece + line[start + chance.choice([0, 1, 10, 1000]) :]
    maker = ActorMaker(ancestry := Ancestry())
    for line in lines:
        ancestry.note_fork(0, line[max(0, line.find(b" ppid=")) :])
    actors = [actor for touch in parse(*lines) for actor in maker.actors([touch], [])[0]]
    assert actors and are_actors(actors) and dumps(actors)
    assert all(it["exe"].startswith("/") and 0 <= it["uid"] < 2**32 and it["pid"] < 2**53 for it in actors)


@pytest.mark.parametrize(
    ("old", "new", "effects"),
    [
        (b"", b"", [Effect.OPEN]),
        (b"a2=441", b"a2=241", [Effect.TRUNCATE]),
        (b"a2=441", b"a2=80000", []),
        (b"success=yes", b"success=no", []),
        (b'key="compsuite"', b'key="identity"', [Effect.OPEN]),
        (b"arch=c000003e syscall=257", b"arch=c00000b7 syscall=56", [Effect.OPEN]),
        (b"arch=c000003e syscall=257", b"arch=80000016 syscall=288", [Effect.OPEN]),
        (b"syscall=257", b"syscall=9999", [Effect.UNKNOWN]),
        (b"type=SYSCALL", b"type=URINGOP", [Effect.UNKNOWN]),
    ],
)
def test_what_an_open_amounts_to(old, new, effects):
    assert [touch.effect for touch in parse(APPEND.replace(old, new))] == effects


def test_a_program_with_any_bytes_in_its_name_stays_text():
    (touch,) = parse(APPEND.replace(b'"/usr/bin/bash"', b"/tmp/\xff \x1b[2J".hex().upper().encode()))
    (actor,), _ = ActorMaker(Ancestry()).actors([touch], [])
    assert actor["exe"] == "/tmp/\\xff \x1b[2J" and b"\x1b" not in dumps(actor)


def test_a_raw_line_gets_its_names_from_this_machine():
    raw = re.sub(rb"\x1d.*", b"", APPEND).replace(b"auid=1001 uid=1001", b"auid=4294967295 uid=0")
    (actor,), _ = ActorMaker(Ancestry()).actors(parse(raw), [])
    assert (actor["uid"], actor["user"], actor["login_uid"], actor["login"]) == (0, "root", None, None)


@pytest.mark.parametrize(
    "piece",
    [
        lambda number: b"x" * 5000,
        lambda number: APPEND.replace(b"): ", b"%d): " % number).replace(b"inode=", b"inode=%d" % number),
        lambda number: APPEND.replace(b'"/usr/bin/bash"', os.urandom(4000).hex().encode()),
        lambda number: APPEND.partition(b"\n")[0].replace(b"): ", b"%d): " % number) + b"\n",
        lambda number: b"type=DAEMON_START msg=audit(%d.000:1): op=start\n" % number * 20,
    ],
    ids=["endless line", "new files", "long lines", "unfinished calls", "gaps"],
)
def test_memory_is_bounded(piece):
    parser = AuditParser(CallHistory(max_bytes=500_000))
    tracemalloc.start()
    try:
        for number in range(3000):
            parser.feed(piece(number))
        assert tracemalloc.get_traced_memory()[1] < 600_000
    finally:
        tracemalloc.stop()
