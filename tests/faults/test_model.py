"""Random histories against the real loop. The disk is the model."""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from freezegun import freeze_time
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

from tests.support.faults import Injector
from tests.support.invariants import SOAK, check_invariants
from tests.support.site import Site

SEED = int(os.environ.get("COMPSUITE_SEED", "1"))
names = st.lists(st.sampled_from(["a", "b", "c.sh"]), min_size=1, max_size=3).map("/".join)
fresh = st.builds("{}/{}".format, st.sampled_from(["outputs", "outputs", "voice_logs", "outside"]), names)
picks = st.integers(0, 1000)


class History(RuleBasedStateMachine):
    steps = 0

    def __init__(self, backend, clock):
        super().__init__()
        self.clock = clock
        self.site = Site(Path(tempfile.mkdtemp()))
        self.site.configure(watch={"backend": backend, "rescan_seconds": 0.2}, reflection={"min_seconds": 0})
        self.daemon = self.site.start()

    def teardown(self):
        with self.site:
            self.settle()
        shutil.rmtree(self.site.home)

    def existing(self, pick):
        paths = sorted(path for top in (*self.site.roots, self.site.outside) for path in top.rglob("*"))
        return paths[pick % len(paths)] if paths else self.site.outside / "nothing"

    def room_for(self, name):
        path = self.site.home / name
        # Nothing may be written through a link, which could lead out of the scratch folder.
        if any(each.is_symlink() for each in path.parents[: name.count("/")]):
            raise OSError
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    @contextlib.contextmanager
    def change(self, seen):
        """Some changes are impossible, and some are followed by a step that sees them half settled."""
        History.steps += 1
        with contextlib.suppress(OSError):
            yield
        if seen:
            self.daemon.step()

    @rule(name=fresh, content=st.binary(max_size=3), seen=st.booleans())
    def write(self, name, content, seen):
        with self.change(seen):
            if not (path := self.room_for(name)).is_symlink():
                path.write_bytes(content)

    @rule(pick=picks, name=fresh, seen=st.booleans())
    def move(self, pick, name, seen):
        with self.change(seen):
            self.existing(pick).rename(self.room_for(name))

    @rule(pick=picks, other=picks, seen=st.booleans())
    def swap(self, pick, other, seen):
        one, two = self.existing(pick), self.existing(other)
        with self.change(seen):
            spare = one.rename(one.with_name("spare"))
            two.rename(one)
            spare.rename(two)

    @rule(pick=picks, name=fresh, hard=st.booleans(), seen=st.booleans())
    def link(self, pick, name, hard, seen):
        with self.change(seen):
            if hard:
                os.link(self.existing(pick), self.room_for(name), follow_symlinks=False)
            else:
                self.room_for(name).symlink_to(self.existing(pick))

    @rule(pick=picks, mode=st.sampled_from([0o700, 0o755]), seen=st.booleans())
    def chmod(self, pick, mode, seen):
        with self.change(seen):
            if not (path := self.existing(pick)).is_symlink():
                path.chmod(mode)

    @rule(pick=picks, seen=st.booleans())
    def delete(self, pick, seen):
        path = self.existing(pick)
        with self.change(seen):
            shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()

    @rule()
    def lose_hints(self):
        with self.change(False):
            if inbox := getattr(self.daemon.daemon.watcher._source, "_inbox", None):
                inbox.take()

    @rule(how=st.sampled_from(["stop", "kill", "crash", "next day"]), at=st.integers(1, 12))
    def interrupt(self, how, at):
        History.steps += 1
        if how == "next day":
            self.clock.tick(86_400)
            return
        with Injector("crash", at) if how == "crash" else contextlib.nullcontext():
            self.daemon.kill() if how == "kill" else self.daemon.stop()
        self.daemon = self.site.start(ready=False)

    @rule()
    def settle(self):
        History.steps += 1
        self.daemon.settle()
        check_invariants(self.site)


@pytest.mark.timeout(3600 if SOAK else 180)
@pytest.mark.parametrize("backend", ["watchdog", "poll"])
def test_random_histories(backend):
    History.steps = 0
    options = settings(
        max_examples=int(os.environ.get("COMPSUITE_HISTORIES", 200 if SOAK else 3)),
        stateful_step_count=60,
        deadline=None,
        database=None,
        # Timing differs from run to run, so a failure is shown as it came and not shrunk.
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    with freeze_time(tick=True) as clock:
        run_state_machine_as_test(seed(SEED)(lambda: History(backend, clock)), settings=options)
    print(f"model steps ({backend}, seed {SEED}): {History.steps}")
