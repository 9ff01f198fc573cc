"""A config that another user controls, and files that are open to others."""

import json
import os

import pytest

import compsuite
from compsuite.config.loading import locate
from compsuite.errors import UsageError
from compsuite.watcher import mounts
from tests.report.pages import invoke
from tests.support.rules import command

OTHER = 54321
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to give files to another user")


@needs_root
@pytest.mark.parametrize("foreign", ["config/compsuite.toml", "config", ".", "outside", "outside/real.toml"])
@pytest.mark.parametrize("is_link", [False, True])
def test_a_found_config_that_another_user_controls_is_refused_unless_it_is_named(
    site, monkeypatch, foreign, is_link
):
    if is_link or "outside" in foreign:
        site.config.symlink_to(site.config.rename(site.outside / "real.toml"))
    assert compsuite.load_config()
    os.lchown(site.home / foreign, OTHER, OTHER)
    commands = (["status"], ["config"], ["init"], ["verify"], ["drain", "--pause"], ["window", "list"])
    for call in (compsuite.scan, compsuite.load_config, *(lambda c=c: invoke(*c) for c in commands)):
        with pytest.raises(UsageError, match=f"belongs to .*{OTHER}.* -c "):
            call()
    assert not site.logs.exists()
    assert compsuite.load_config("config/compsuite.toml")
    monkeypatch.setenv("COMPSUITE_CONFIG", "config/compsuite.toml")
    assert compsuite.load_config()


@needs_root
def test_a_user_trusts_their_own_config_and_roots_but_not_a_third_users(site, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: OTHER)
    for owner in (0, OTHER):
        os.chown(site.config, owner, owner)
        assert locate(None) == str(site.config)
    os.chown(site.config, OTHER + 1, 0)
    with pytest.raises(UsageError, match="belongs to"):
        locate(None)


def warnings(*arguments):
    return json.loads(invoke("status", "--json", *arguments).stdout)["warnings"]


def test_an_open_key_is_warned_of_by_config_by_a_start_and_by_status(site):
    (site.home / "config/seal.key").chmod(0o666)
    daemon = site.spawn()
    (warning,) = warnings()
    assert "seal.key has mode 0666" in warning
    assert warnings("--logs", site.logs) == [warning]
    status = invoke("status")
    assert (status.exit_code, warning in status.stdout) == (0, True)
    assert warning in invoke("config").stderr
    daemon.stop()
    assert warning in daemon.stderr
    assert warning in site.cli("scan").stderr


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        ("seal.key", 0o640),
        ("secret", 0o644),
        ("secret", 0o620),
        ("compsuite.toml", 0o646),
        ("seal.pub", 0o666),
        ("", 0o777),
        pytest.param("seal.key", None, marks=needs_root),
        pytest.param("secret", None, marks=needs_root),
    ],
)
def test_each_file_that_is_open_to_others_gives_one_warning(site, name, mode):
    (secret := site.home / "config/secret").write_text("whsec_" + "QUJD" * 8)
    secret.chmod(0o600)
    site.configure(sinks=[{"name": "a", "type": "webhook", "url": "https://a.test", "secret_file": "secret"}])
    assert invoke("config").stderr == ""
    path = site.home / "config" / name
    os.chown(path, OTHER, OTHER) if mode is None else path.chmod(mode)
    (line,) = invoke("config").stderr.splitlines()
    assert line.startswith(f"compsuite: warning: {path} ")


@needs_root
def test_a_key_that_belongs_to_the_log_folders_owner_gives_no_warning(site):
    site.scan()
    for path in (site.logs, site.home / "config/seal.key"):
        os.chown(path, OTHER, OTHER)
    assert warnings() == []


def test_a_log_folder_on_a_network_file_system_is_warned_of(site, monkeypatch):
    assert "network" not in command("config").stderr
    table = site.outside / "mountinfo"
    table.write_text(f"1 1 8:1 / / rw - ext4 /dev/sda rw\n2 1 0:9 / {site.logs} rw - nfs4 nas:/logs rw\n")
    monkeypatch.setattr(mounts, "MOUNT_TABLE", str(table))
    assert f"{site.logs} is on a network or FUSE file system (nfs4)" in command("config").stderr


def test_a_ca_file_that_anyone_can_change_is_warned_of(site):
    (authority := site.home / "config/ca.pem").touch()
    authority.chmod(0o666)
    site.configure(sinks=[{"name": "a", "type": "webhook", "url": "https://a.test", "ca_file": "ca.pem"}])
    assert f"{authority} has mode 0666" in invoke("config").stderr


@needs_root
def test_init_works_in_a_folder_of_another_user_that_has_no_config(site):
    os.chown(site.outside, OTHER, OTHER)
    site.cli("init", cwd=site.outside)
    assert (site.outside / "config/seal.key").exists()
