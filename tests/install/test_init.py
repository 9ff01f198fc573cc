"""`compsuite init` without `--system`."""

import hashlib
import shutil
import stat

import pytest
from cryptography.hazmat.primitives.serialization import load_pem_public_key

from compsuite import UsageError, load_config
from compsuite.install.init import install


def test_init_creates_what_is_missing_and_overwrites_nothing(site):
    shutil.rmtree(site.home / "config")
    output = site.cli("init", "--root", 'a "b"', "--root", "c", "--logs", "audit").stdout
    config = load_config(site.config)
    assert config.watch.roots == [str(site.home / 'a "b"'), str(site.home / "c")]
    assert config.logs.dir == str(site.home / "audit")
    assert (site.home / "c").is_dir()
    assert stat.S_IMODE((site.home / "config/seal.key").stat().st_mode) == 0o600
    raw = load_pem_public_key(site.public_key.read_bytes()).public_bytes_raw()
    assert hashlib.sha256(raw).hexdigest() in output

    before = {path: path.read_bytes() for path in (site.home / "config").iterdir()}
    site.public_key.unlink()
    assert install(str(site.config), [], None).created == [str(site.public_key)]
    assert {path: path.read_bytes() for path in (site.home / "config").iterdir()} == before


def test_a_root_that_has_gone_is_not_made_again_once_there_is_a_ledger(site):
    site.scan()
    site.root.rmdir()
    install(str(site.config), [], None)
    assert not site.root.exists()


def test_folders_that_differ_from_the_existing_config_are_refused(site):
    with pytest.raises(UsageError, match="names other folders"):
        install(str(site.config), ["elsewhere"], None)


def test_a_lost_key_is_not_silently_replaced(site):
    (site.home / "config/seal.key").unlink()
    with pytest.raises(UsageError, match="previous_keys"):
        install(str(site.config), [], None)
