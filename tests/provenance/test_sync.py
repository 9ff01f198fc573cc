"""macOS's full sync, simulated."""

import errno
import fcntl
import os

import pytest

from compsuite.provenance.writing import SyncFailed, write_file


@pytest.mark.parametrize("cause", ["ENOTSUP", "EINVAL", "ENOTTY", "EIO"])
def test_a_full_sync_that_is_refused_becomes_a_plain_one_and_one_that_fails_does_not(
    tmp_path, monkeypatch, cause
):
    def refuse(*_):
        raise OSError(getattr(errno, cause), cause)

    synced = []
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", refuse)
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append(os.fstat(fd).st_ino))
    if cause == "EIO":
        with pytest.raises(SyncFailed):
            write_file(str(tmp_path / "a"), [b"a"])
        assert synced == []
    else:
        write_file(str(tmp_path / "a"), [b"a"])
        assert synced == [(tmp_path / "a.staged").stat().st_ino, tmp_path.stat().st_ino]
