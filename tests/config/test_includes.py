"""`include`: which files are read, how they merge, and what is recorded of them."""

import hashlib
import json
import os
import subprocess

import pytest

from compsuite import UsageError, load_config
from compsuite.config.includes import MAX_INCLUDED_FILES
from compsuite.config.rules import BUILT_IN
from tests.support.daemons import UNPRIVILEGED_COMMAND
from tests.support.rules import command, errors

OTHER = 54321


def rule_text(name, more=""):
    return f'[[rules]]\nname = "{name}"\nseverity = "Error"\nextensions = [".{name}"]\n{more}\n'


def drop(site, name, text):
    path = site.config.parent / "conf.d" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return path


def own_rules(site):
    return [rule.name for rule in load_config(site.config).rules if rule.name not in BUILT_IN]


def refusal(site):
    with pytest.raises(UsageError) as refused:
        load_config(site.config)
    return str(refused.value)


@pytest.fixture
def site(site):
    site.configure(include=["conf.d/*.toml"])
    (site.config.parent / "conf.d").mkdir()
    return site


def test_files_merge_in_name_order_and_paths_start_at_the_main_config(site):
    site.configure(rules=[{"name": "main", "severity": "Warning"}])
    windows = "\ufeff" + rule_text("b", '[logs]\ndir = "../elsewhere"').replace("\n", "\r\n")
    last, first = (
        drop(site, "20.toml", windows),
        drop(site, "10.toml", rule_text("a", "[watch]\nignore=['x']")),
    )
    empty = drop(site, "15.toml", "")
    config = load_config(site.config)
    assert own_rules(site) == ["main", "a", "b"]
    assert (config.watch.ignore, config.watch.settle_seconds) == (["x"], 0.03)
    assert config.logs.dir == str(site.home / "elsewhere")
    printed = command("config").stdout
    assert printed.splitlines()[:3] == [f"# Included: {path}" for path in (first, empty, last)]
    site.config.write_text(printed)
    assert load_config(site.config).effective() == config.effective()


def test_leftovers_and_folders_are_left_out_and_no_file_is_read_twice(site):
    site.configure(include=["conf.d/*", "*.toml", "conf.d/a.toml", "conf.d/*/rules.toml", "absent/*.toml"])
    real = drop(site, "a.toml", rule_text("a"))
    for name in ("a.toml~", ".a.toml.swp", "#a.toml#", "a.toml.dpkg-old", "a.toml.rpmnew", "a.toml.ucf-dist"):
        drop(site, name, "not TOML")
    real.with_name(".#a.toml").symlink_to("user@host.1234")
    real.with_name("link.toml").symlink_to(real)
    drop(site, "shop/rules.toml", rule_text("shop"))
    drop(site, "other/notes.txt", "not TOML")
    assert own_rules(site) == ["a", "shop"]
    assert "absent is not there" in command("config").stderr


def test_wildcards_in_the_name_of_the_configs_folder_mean_nothing(site):
    drop(site, "a.toml", rule_text("a"))
    folder = site.config.parent.rename(site.home / "config[1]")
    assert load_config(folder / "compsuite.toml").rules[-1].name == "a"


@pytest.mark.parametrize(
    ("text", "expected", "other"),
    [
        ("[watch]\nsettle_seconds = 0.03", "watch.settle_seconds: is also set in", "compsuite.toml"),
        ("[watch]\nignore = ['b']", "watch.ignore: is also set in", "1.toml"),
        (rule_text("a"), 'rule "a": is also in', "1.toml"),
        ("[rules]\nname = 'b'", "the same brackets", "1.toml"),
        ("include = ['more.toml']", "cannot include others", "compsuite.toml"),
        ("[watch", "not valid TOML", None),
        ("# é".encode("utf-16"), "not UTF-8", None),
        ("[watch]\npoll_secnds = 1", "nearest known one is poll_seconds", None),
        ("[wach]", "nearest known one is watch", None),
        ("[logs]\nkeep_days = -1", "logs.keep_days: must", None),
        ("[logs]\ndir = '../outputs/logs'", "logs.dir:", None),
        (rule_text("b", "min_size = 'big'"), 'rule "b": min_size', None),
        ("[[rules]]\nname = 'setuid'\nseverity = 'loud'", 'rule "setuid": severity', None),
        ("[[rules]]\nseverity = 'Error'", "rule number 1 needs a name", None),
        ("[[sinks]]\nname = 'b'\ntype = 'webhook'", 'sink "b": url: is missing', None),
        ("[[sinks]]\nname = 'b'\ntype = 'apprise'\nurl_file = '../logs/urls'", "the secret", None),
        pytest.param("#" * 2**20 + "\n", "limit of 1 MiB", None, id="large"),
    ],
)
def test_an_error_names_the_file_that_it_is_in(site, text, expected, other):
    drop(site, "1.toml", rule_text("a", "[watch]\nignore = ['a']\n[[sinks]]\nname = 'a'\ntype = 'syslog'"))
    wrong = drop(site, "2.toml", text)
    drop(site, "3.toml", "[logs]\ncompress_after_days = 3")
    message = refusal(site)
    assert message.startswith(f"{wrong}: ") and expected in message
    assert [name for name in ("compsuite.toml", "1.toml", "3.toml") if name in message] == [other] * bool(
        other
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('include = "conf.d/*.toml"', "include: must be a list"),
        ('include = ["conf.d/**/*.toml"]', "has no **"),
        ('include = ["conf.d"]', "is a folder"),
        ('include = ["conf.d/"]', "not a folder"),
        ('include = ["absent.toml"]', "take it out of the include list"),
        ('[logs]\ninclude = ["a.toml"]', "must come before the file's first section"),
        ('[[sinks]]\nname = "a"\ntype = "syslog"\ninclude = []', "must come before the file's first section"),
    ],
)
def test_an_include_that_cannot_work_is_refused(site, text, expected):
    site.config.write_text(text)
    assert expected in refusal(site)


@pytest.mark.parametrize(
    ("name", "make", "expected"),
    [
        ("a.toml", lambda path: path.symlink_to("absent"), "leads nowhere"),
        ("a.toml", os.mkfifo, "Not a regular file"),
        ("a\n.toml", lambda path: path.touch(), "a\\u000a.toml: its name has a control character"),
        ("\udcff.toml", lambda path: path.touch(), "not valid UTF-8"),
    ],
)
def test_a_match_that_is_no_config_is_refused(site, name, make, expected):
    make(site.config.parent / "conf.d" / name)
    assert expected in refusal(site)


def test_a_folder_that_cannot_be_listed_is_not_taken_for_an_empty_one(site):
    folder = drop(site, "a.toml", "").parent
    folder.chmod(0)
    done = subprocess.run([*UNPRIVILEGED_COMMAND, "config"], capture_output=True, text=True)
    folder.chmod(0o755)
    assert (done.returncode, f"cannot list {folder}" in done.stderr) == (2, True)


def test_the_limits(site):
    for number in range(MAX_INCLUDED_FILES):
        drop(site, f"{number}.toml", "")
    assert load_config(site.config)
    extra = drop(site, "extra.toml", "")
    assert f"limit of {MAX_INCLUDED_FILES} files" in refusal(site)
    extra.unlink()
    for number in range(5):
        drop(site, f"{number}.toml", "#" * 2**20)
    assert "limit of 4 MiB" in refusal(site)


def test_each_file_is_read_on_the_record_and_one_with_a_password_has_a_keyed_hash(site):
    plain = drop(site, "a.toml", rule_text("a"))
    secret = drop(site, "b.toml", "[drain]\nworker = ['fix', 'https://me:short@tickets.example']")
    site.scan()
    reads = {read["target"]: read for read in site.ledger(verb="READ", detail="config")}
    assert list(reads) == list(map(str, (site.config, plain, secret)))
    assert reads[str(plain)]["sha256"] == hashlib.sha256(plain.read_bytes()).hexdigest()
    assert reads[str(secret)]["keyed"] is True
    ledger = json.dumps(site.ledger())
    assert hashlib.sha256(secret.read_bytes()).hexdigest() not in ledger and "short" not in ledger
    command("verify")


def test_a_reload_takes_in_what_was_dropped_in_and_reports_what_weakens(site):
    daemon = site.start()

    def reload():
        daemon.reload()
        daemon.idle()
        return site.news()

    path = drop(site, "a.toml", rule_text("txt"))
    assert reload() == ["config-changed"]
    path = path.rename(path.with_name("b.toml"))
    assert reload() == []
    wrong = drop(site, "c.toml", "[watch")
    assert reload() == ["config-invalid"]
    assert str(wrong) in site.events()[-1]["reason"] and site.ledger(verb="READ", target=wrong)
    site.write("a.txt")
    daemon.settle()
    assert errors(site)[-1] == "created a.txt txt"
    wrong.write_text("[watch]\nignore = ['*.sh']")
    assert reload() == ["created a.txt", "coverage-reduced"]
    drop(site, "d.toml", "[logs]\ndir = '../other'")
    daemon.stop()
    assert site.news() == ["coverage-reduced"]
    for gone in (path, path.with_name("d.toml")):
        gone.unlink()
    site.scan()
    assert "txt" in site.events(rule="coverage-reduced")[-1]["reason"]


@pytest.mark.parametrize(("name", "mode"), [("a.toml", 0o646), ("", 0o1777), ("", 0o777)])
def test_what_anyone_can_write_to_is_warned_of(site, name, mode):
    path = drop(site, "a.toml", "").parent / name
    assert command("config").stderr == ""
    path.chmod(mode)
    (warning,) = command("config").stderr.splitlines()
    assert f"{path} has mode {mode:04o}" in warning


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to give files to another user")
@pytest.mark.parametrize("name", ["a.toml", ""])
def test_another_users_file_or_folder_is_refused_unless_the_config_is_named(site, name):
    os.chown(path := drop(site, "a.toml", "").parent / name, OTHER, OTHER)
    with pytest.raises(UsageError, match="is not used unless it is named"):
        load_config()
    warning = f"{path} belongs to the user {OTHER}"
    assert warning in site.cli("scan", "-c", site.config).stderr
    assert warning in site.cli("status", "-c", site.config, code=None).stdout
