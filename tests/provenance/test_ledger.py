"""The ledger as an outside program sees it."""

import base64
import hashlib
import json
import re
import stat
import uuid
from pathlib import Path

from cryptography.hazmat.primitives.serialization import load_pem_public_key

from compsuite.journal import commit


def two_runs(site):
    site.write("a.sh")
    (site.root / "link").symlink_to("a.sh")
    site.scan()
    site.write("a.sh", "changed").rename(site.root / "b.txt")
    site.scan()


def test_lines_are_chained_numbered_and_sealed(site):
    two_runs(site)
    key = load_pem_public_key(site.public_key.read_bytes())
    lines = b"".join(map(Path.read_bytes, sorted(site.logs.glob("provenance/*")))).splitlines(keepends=True)
    prev, seq, commit = "0" * 64, 0, 0
    for line in lines:
        record = json.loads(line)
        seq = 1 if (record["verb"], record["detail"]) == ("RUN", "start") else seq + 1
        assert (record["prev"], record["seq"]) == (prev, seq)
        assert uuid.UUID(record["action_id"]).version == uuid.UUID(record["parent_run_id"]).version == 4
        assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z", record["ts"])
        if record["verb"] == "SEAL":
            commit += 1
            assert record["commit"] == commit
            key.verify(base64.b64decode(record["signature"]), line.rpartition(b',"signature":"')[0])
        prev = hashlib.sha256(line).hexdigest()
    assert [record["detail"] for record in site.ledger(verb="RUN")] == ["start", "ready", "stop"] * 2
    assert len({record["action_id"] for record in site.ledger()}) == len(lines)


def test_every_byte_in_the_log_folder_has_its_write_record(site):
    two_runs(site)
    for path in site.logs.rglob("*"):
        assert stat.S_IMODE(path.stat().st_mode) == (0o750 if path.is_dir() else 0o640)
        if path.is_file() and path.suffix != ".ndjson":
            data, writes = path.read_bytes(), site.ledger(verb="WRITE", target=path.relative_to(site.logs))
            writes = writes if "offset" in writes[0] else writes[-1:]
            assert sum(write["bytes"] for write in writes) == len(data)
            for write in writes:
                assert (
                    hashlib.sha256(data[write.get("offset", 0) :][: write["bytes"]]).hexdigest()
                    == write["sha256"]
                )


def test_the_formats_page_lists_every_field(site):
    two_runs(site)
    page = (Path(__file__).parents[2] / "docs/formats.md").read_text()
    for record in site.ledger():
        event = record.get("event", {})
        for field in (*record, *event, *event.get("state", ()), *record.get("state", ())):
            assert f"`{field}`" in page


def test_a_large_batch_is_split_but_never_between_an_error_and_its_escalation(site, monkeypatch):
    monkeypatch.setattr(commit, "COMMIT_BYTES", 1000)
    for number in range(20):
        site.write(f"{number}.sh")
    site.scan()
    verbs = " ".join(record["verb"] for record in site.ledger())
    assert verbs.count("CLASSIFY ESCALATE") == len(site.escalations()) == 20
    assert len(site.ledger(verb="WRITE", detail="escalations")) > 5
