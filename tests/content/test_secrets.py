"""What is not kept, and that what is kept goes nowhere else (invariant 10)."""

import base64
import json
import sys
import urllib.request

import pytest
from cryptography.hazmat.primitives import serialization as form
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from compsuite.sensitive import has_sensitive_content, has_sensitive_name
from tests.content.helpers import check, not_kept, record, sha, stored
from tests.support.host import free_port

SHADOW = "root:$y$j9T$salt$hash:19000:0:99999:7:::\n"
PEM = (
    ed25519.Ed25519PrivateKey.generate()
    .private_bytes(form.Encoding.PEM, form.PrivateFormat.PKCS8, form.NoEncryption())
    .decode()
)


def test_names():
    sensitive = """shadow shadow- shadow+ shadow~ nshadow shadow.1234 shadow.edit .shadow.swp shadow.dpkg-old
        .shadow.a1B2c3 .#shadow0123456789abcdef #shadow# gshadow gshadow- opasswd opasswd.old nopasswd id_rsa
        id_ed25519_sk ssh_host_ecdsa_key server.key SERVER.KEY server.key.bak privkey1.pem ca-key.pem a.p12"""
    harmless = "passwd group shadow.css shadow.timer shadowsocks.json id_rsa.pub cert.pem keys.txt monkey"
    assert [name for name in sensitive.split() if not has_sensitive_name(name)] == []
    assert [name for name in harmless.split() if has_sensitive_name(name)] == []


@pytest.mark.parametrize(
    "make_key",
    [
        ed25519.Ed25519PrivateKey.generate,
        lambda: ec.generate_private_key(ec.SECP256R1()),
        lambda: rsa.generate_private_key(65537, 1024),
    ],
)
def test_a_private_key_is_known_in_each_encoding_and_its_public_half_is_not(make_key):
    key = make_key()
    forms = [(form.Encoding.PEM, form.PrivateFormat.OpenSSH)]
    for encoding in (form.Encoding.PEM, form.Encoding.DER):
        forms.append((encoding, form.PrivateFormat.PKCS8))
        if not isinstance(key, ed25519.Ed25519PrivateKey):
            forms.append((encoding, form.PrivateFormat.TraditionalOpenSSL))
        public = key.public_key().public_bytes(encoding, form.PublicFormat.SubjectPublicKeyInfo)
        assert not has_sensitive_content(public)
    assert all(has_sensitive_content(key.private_bytes(*each, form.NoEncryption())) for each in forms)


def test_content():
    sensitive = [
        SHADOW,
        "root:*:19000:0:99999:7:::\n",
        "root:*::\nstaff:!$6$salt$hash::alice\n",
        "alice:1000:2:$6$salt$hash,$6$salt$older\n",
        json.dumps({"private_key": PEM}),
        f"[Interface]\nPrivateKey = {base64.b64encode(bytes(32)).decode()}\n",
    ]
    harmless = [
        "root:x:0:0:root:/root:/bin/bash\n",
        "staff:x:50:\n",
        "PATH=$PATH:$HOME\n",
        "# no PRIVATE KEY\n",
    ]
    assert [text for text in sensitive if not has_sensitive_content(text.encode())] == []
    assert [text for text in harmless if has_sensitive_content(text.encode())] == []


def test_they_are_kept_only_where_a_pattern_names_them_exactly(site):
    site.configure(
        content={"paths": ["**", "*.key", "shadow*", "outputs/named", "outputs/etc/shadow", "a.txt"]}
    )
    files = {
        "shadow": "by name",
        "named/tls.key": "too",
        "sedAb12Cd": SHADOW,
        "far.txt": "\n" * 300_000 + PEM,
    }
    for name, content in (files | {"etc/shadow": f"{SHADOW}\n", "a.txt": PEM, "b.txt": "plain"}).items():
        site.write(name, content)
    site.scan()
    assert stored(site) == {f"{SHADOW}\n", PEM, "plain"} and not_kept(site) == []


def test_a_temporary_file_is_erased_once_its_final_name_shows_what_it_was(site):
    site.write("shadow", "before")
    record(site, "tmp1234", "an unknown format")
    (site.root / "tmp1234").rename(site.root / "shadow")
    site.scan()
    assert stored(site) == set() and check(site).ok


def test_copies_of_the_own_key_and_secrets_are_never_kept(site):
    secret = site.home / "config/pager.secret"
    secret.write_text(f"whsec_{base64.b64encode(bytes(range(24))).decode()}\n")
    secret.chmod(0o600)
    sink = {"name": "pager", "type": "webhook", "url": f"http://127.0.0.1:{free_port()}/"}
    site.configure(
        content={"paths": ["a.txt", "b.txt", "c.txt"]}, sinks=[sink | {"secret_file": str(secret)}]
    )
    site.write("a.txt", (site.home / "config/seal.key").read_bytes())
    site.write("b.txt", secret.read_bytes())
    record(site, "c.txt", "plain")
    assert stored(site) == {"plain"}


def test_content_reaches_no_ledger_log_message_metric_report_or_export(site, run):
    marks = [f"{word}-0f9d8c7b6a5e".encode() for word in ("first", "later", "planted")]
    port, sent = free_port(), site.outside / "sent"
    send = f"import sys; open({str(sent)!r}, 'ab').write(sys.stdin.buffer.read())"
    site.configure(
        metrics={"listen": f"127.0.0.1:{port}"},
        reflection={"every_n_actions": 1, "min_seconds": 0},
        sinks=[{"name": "pager", "type": "command", "argv": [sys.executable, "-c", send]}],
    )
    daemon = site.spawn()
    for mark in marks[:2]:
        path = site.write("run.sh", b"#!/bin/sh\n%b\n" % mark)
        daemon.settle()
    id = site.events(path=path)[-1]["id"]
    daemon.until(lambda: sent.exists() and id in sent.read_text())
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        f"http://127.0.0.1:{port}/metrics"
    ) as page:
        outputs = [page.read()]
    daemon.stop()
    assert all(mark in run("diff", id).raw for mark in marks[:2])
    (site.logs / "content" / sha(marks[2])).write_bytes(marks[2])
    commands = [
        ["verify"],
        ["report", "--output", site.outside / "report.html"],
        ["export", "--output", site.outside / "export"],
        *(["log", "--format", name] for name in ("text", "json", "csv", "ecs", "ocsf")),
        *[["history", path], ["manifest"], ["status"], ["findings"], ["audit"]],
        ["repair", "--reason", "a planted version"],
        ["forget", path, "--reason", "a test"],
    ]
    for command in commands:
        result = run(*command)
        assert result.code in (0, 1), result.err
        outputs += result.raw, result.err.encode()
    files = [it for it in site.home.rglob("*") if it.is_file() and it != path]
    [copy] = site.logs.glob("quarantine/*")
    assert {sent, site.outside / "report.html", site.outside / "export/export.json"} <= set(files)
    assert copy.stat().st_mode & 0o077 == 0
    everything = b"".join(outputs) + b"".join(it.read_bytes() for it in files if it != copy)
    for mark in marks:
        # Base64 has three forms, by where the bytes start.
        encoded = (base64.b64encode(mark[start : start + 12]) for start in range(3))
        assert not any(each in everything for each in (mark, mark.hex().encode(), *encoded))
