"""Random histories against the real loop. The disk is the model.

They run in three ways: with events and frequent scans, by polling, and with events alone. In the last, no
rescan can make up for a hint that was handled wrongly.
"""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from freezegun import freeze_time
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test

from tests.support.faults import FaultInjector
from tests.support.invariants import SOAK, check_invariants, check_replay
from tests.support.mounts import ScratchMounts, may_mount
from tests.support.site import Site
from tests.support.trees import exchange

SEED = int(os.environ.get("COMPSUITE_SEED", "1"))
names = st.lists(st.sampled_from(["a", "b", "c.sh"]), min_size=1, max_size=3).map("/".join)
tops = st.sampled_from(["outputs", "outputs", "outputs", "outputs/mount", "voice_logs", "outside"])
fresh = st.builds("{}/{}".format, tops, names)
picks = st.integers(0, 1000)
WAYS = {
    "events and scans": {"backend": "watchdog", "rescan_seconds": 0.2},
    "events alone": {"backend": "watchdog", "rescan_seconds": 1e9},
    "polling": {"backend": "poll"},
}


class History(RuleBasedStateMachine):
    steps = 0

    def __init__(self, watch, clock):
        super().__init__()
        self.clock = clock
        self.has_rescans = watch is not WAYS["events alone"]
        self.unknown_links = set()
        """Inodes with a name that no event has shown, through which a change would wait for a rescan."""
        self.site = site = Site(Path(tempfile.mkdtemp()))
        site.configure(watch=watch, reflection={"min_seconds": 0})
        self.mount_point, self.twin = site.root / "mount", site.other_root / "twin"
        self.cleanup = contextlib.ExitStack()
        self.disks = self.cleanup.enter_context(ScratchMounts(site.home)) if may_mount() else None
        if self.disks:
            self.mount_point.mkdir()
            (self.mount_point / "README").write_text("the disk is not mounted")
            self.disks.bind(self.disks.disk("disk"), self.mount_point)
        self.daemon = self.cleanup.enter_context(site).start()

    def teardown(self):
        with self.cleanup:
            self.settle()
        shutil.rmtree(self.site.home)

    def may_change(self, path):
        return not path.is_symlink() and not (path.exists() and path.stat().st_ino in self.unknown_links)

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
            if self.may_change(path := self.room_for(name)):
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

    @rule(pick=picks, other=picks, seen=st.booleans())
    def exchange(self, pick, other, seen):
        with self.change(seen):
            exchange(self.existing(pick), self.existing(other))

    @rule(pick=picks, content=st.binary(max_size=3), slow=st.booleans(), seen=st.booleans())
    def save(self, pick, content, slow, seen):
        """Through a temporary name. If both names are recorded by then, the final one is never deleted."""
        final = self.existing(pick)
        if final.is_symlink() or not final.is_file():
            return
        temporary = final.with_name("temporary")
        is_new = not os.path.lexists(temporary)
        if slow:
            self.daemon.settle()
        with self.change(seen):
            if is_new:
                temporary.write_bytes(content)
            if slow:
                self.daemon.settle()
                deletions = self.site.events(event="deleted", path=final)
            temporary.rename(final)
        if slow and is_new:
            self.daemon.settle()
            assert self.site.events(event="deleted", path=final) == deletions

    @precondition(lambda self: self.disks and self.mount_point.is_mount())
    @rule(restart=st.booleans())
    def drop_the_mount(self, restart):
        History.steps += 1
        self.daemon.settle()
        before = len(self.site.events())
        self.disks.unmount(self.mount_point)
        self.daemon.until(lambda: self.site.events()[before:])
        if restart:
            self.daemon.stop()
            self.daemon = self.site.start()
        self.disks.bind(self.site.home / "disk", self.mount_point)
        self.daemon.until(lambda: self.site.events()[-1]["rule"] == "root-restored")
        rules = [event["rule"] for event in self.site.events()[before:]]
        assert rules == ["root-lost", "root-restored"]

    @precondition(lambda self: self.disks and not self.twin.exists())
    @rule()
    def mount_the_disk_a_second_time(self):
        History.steps += 1
        self.twin.mkdir()
        self.disks.bind(self.site.home / "disk", self.twin)

    @rule(pick=picks, name=fresh, hard=st.booleans(), seen=st.booleans())
    def link(self, pick, name, hard, seen):
        with self.change(seen):
            if hard:
                os.link(source := self.existing(pick), path := self.room_for(name), follow_symlinks=False)
                if self.has_rescans:
                    return
                if seen and not any(it.is_relative_to(self.site.outside) for it in (source, path)):
                    self.daemon.settle()
                else:
                    self.unknown_links.add(path.lstat().st_ino)
            else:
                self.room_for(name).symlink_to(self.existing(pick))

    @rule(pick=picks, mode=st.sampled_from([0o700, 0o755]), seen=st.booleans())
    def chmod(self, pick, mode, seen):
        with self.change(seen):
            if self.may_change(path := self.existing(pick)):
                path.chmod(mode)

    @rule(pick=picks, seen=st.booleans())
    def delete(self, pick, seen):
        path = self.existing(pick)
        with self.change(seen):
            shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()

    @precondition(lambda self: self.has_rescans)
    @rule()
    def lose_hints(self):
        with self.change(False):
            self.daemon.daemon.watcher.discard_hints()

    @rule(how=st.sampled_from(["stop", "kill", "crash", "next day"]), at=st.integers(1, 12))
    def interrupt(self, how, at):
        History.steps += 1
        if how == "next day":
            self.clock.tick(86_400)
            return
        with FaultInjector("crash", at) if how == "crash" else contextlib.nullcontext():
            self.daemon.kill() if how == "kill" else self.daemon.stop()
        self.daemon = self.site.start(ready=False)

    @rule()
    def settle(self):
        History.steps += 1
        self.daemon.settle()
        self.daemon.idle()
        check_invariants(self.site)
        check_replay(self.site, self.daemon.daemon.writer.state)


@pytest.mark.timeout(3600 if SOAK else 180)
@pytest.mark.parametrize("way", WAYS)
def test_random_histories(way):
    History.steps = 0
    options = settings(
        max_examples=int(os.environ.get("COMPSUITE_HISTORIES", 200 if SOAK else 2)),
        stateful_step_count=60,
        deadline=None,
        database=None,
        # Timing differs from run to run, so a failure is shown as it came and not shrunk.
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    with freeze_time(tick=True) as clock:
        run_state_machine_as_test(seed(SEED)(lambda: History(WAYS[way], clock)), settings=options)
    print(f"model steps ({way}, seed {SEED}): {History.steps}")
