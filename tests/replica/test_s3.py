"""The replica in a real MinIO on loopback, in a bucket with Object Lock."""

import json
import re
import shutil

import pytest

from compsuite.errors import CannotWork
from compsuite.records.replica import object_key
from compsuite.replica.objects import pack, unpack
from compsuite.replica.opening import open_store
from tests.replica.helpers import Replica, ledger_bytes, problems, roll_back
from tests.report.pages import invoke
from tests.support import minio
from tests.support.host import PROJECT, tool

BUCKET = "audit"


@pytest.fixture(scope="session")
def endpoint(tmp_path_factory):
    pytest.importorskip("boto3")
    home = tmp_path_factory.mktemp("minio")
    with minio.running(tool("minio"), home) as endpoint:
        with pytest.MonkeyPatch.context() as patch:
            use_environment(patch, home)
            minio.create_locked_bucket(minio.client(endpoint), BUCKET)
        yield endpoint


def use_environment(patch, home):
    patch.delenv("AWS_PROFILE", raising=False)
    for name, value in minio.environment(home).items():
        patch.setenv(name, value)


@pytest.fixture
def s3(endpoint, site, monkeypatch):
    use_environment(monkeypatch, site.outside)
    return minio.client(endpoint)


def keys_in(s3, prefix):
    return [item["Key"] for item in s3.list_objects_v2(Bucket=BUCKET, Prefix=prefix)["Contents"]]


def test_whoever_has_the_key_and_the_credentials_cannot_change_the_past_unseen(site, s3, endpoint):
    replica = Replica(site, "s3://audit/past", endpoint)
    roll_back(site)
    original = ledger_bytes(replica.fetch())
    keys = keys_in(s3, "past/")
    content = {key: s3.get_object(Bucket=BUCKET, Key=key)["Body"].read() for key in keys}

    def overwrite(key):
        part = unpack(s3.get_object(Bucket=BUCKET, Key=key)["Body"].read())
        s3.put_object(Bucket=BUCKET, Key=key, Body=pack(part._replace(data=b"innocent\n")))

    def delete(key):
        s3.delete_object(Bucket=BUCKET, Key=key)

    # Each change is made to a copy of its own, since nothing can be put back under Object Lock.
    for name, change, changed, says in (
        ("edit", overwrite, keys[1:2], "was overwritten at"),
        ("hole", delete, keys[1:2], "was deleted at"),
        ("tail", delete, keys[-2:], "was deleted at"),
        ("gone", delete, keys, "was deleted at"),
    ):
        replica.url = f"s3://audit/{name}"
        for key, data in content.items():
            s3.put_object(Bucket=BUCKET, Key=key.replace("past", name), Body=data)
        assert replica.cached_row()["verified"]
        for key in changed:
            change(key.replace("past", name))
        row = replica.cached_row()
        assert not row["verified"] and row["problems"][0].startswith(f"{changed[0][5:]} {says}")
        assert ledger_bytes(replica.fetch(code=1)) == original

    # The history is rewritten: the rolled-back ledger goes on, and its objects are put over the true ones.
    replica.url = "s3://audit/past"
    site.configure(replica={"url": f"file://{replica.folder}"})
    site.scan()
    for key in keys:
        delete(key)
    for path in replica.objects():
        s3.put_object(Bucket=BUCKET, Key=f"past/{path.relative_to(replica.folder)}", Body=path.read_bytes())
    row = replica.row()
    assert not row["verified"] and "was overwritten" in problems(row)
    assert "evidence.sh" in invoke("log", "--logs", replica.fetch(code=1)).stdout
    assert {"rollback", "replica-altered"} == replica.verify_host(code=1)["diagnosis"].keys()


def documented_credentials(endpoint, number):
    """Temporary credentials that may do only what one of the guide's policies allows."""
    policy = re.findall(r"```json\n(.*?)```", (PROJECT / "docs/fleet.md").read_text(), re.DOTALL)[number]
    sts = minio.client(endpoint, "sts")
    arguments = {"RoleArn": "arn:aws:iam::0:role/any", "RoleSessionName": "test"}
    given = sts.assume_role(Policy=json.dumps(json.loads(policy)), **arguments)["Credentials"]
    names = "aws_access_key_id", "aws_secret_access_key", "aws_session_token"
    return dict(
        zip(names, (given[it] for it in ("AccessKeyId", "SecretAccessKey", "SessionToken")), strict=True)
    )


def test_the_documented_policies_are_enough_and_no_secret_is_recorded(site, s3, endpoint, monkeypatch):
    replica = Replica(site, "s3://audit/prod", endpoint)
    host, reader = (documented_credentials(endpoint, number) for number in (0, 1))
    file = site.config.with_name("s3.ini")
    file.touch(0o600)
    file.write_text("[default]\naws_access_key_id = nobody\naws_secret_access_key = hunter2\n")
    site.configure(replica={"credentials_file": "s3.ini"})
    site.scan()
    shutil.copytree(site.logs, backup := site.outside / "backup")
    assert "InvalidAccessKeyId" in site.events(rule="replica-failing")[0]["reason"]
    file.write_text("[other]\n[web1]\n" + "".join(f"{name} = {value}\n" for name, value in host.items()))
    with monkeypatch.context() as patch:
        patch.setenv("AWS_PROFILE", "web1")
        site.scan()
    file.write_text(file.read_text().removeprefix("[other]\n"))

    for name, value in reader.items():
        monkeypatch.setenv(name.upper(), value)
    assert replica.cached_row()["verified"] and replica.cached_row()["verified"]
    shipped = ledger_bytes(replica.fetch())
    assert shipped == ledger_bytes(site.logs)
    assert not any(secret.encode() in shipped for secret in ("hunter2", *host.values()))
    assert all(record["keyed"] for record in site.ledger(verb="READ", target=file))
    with pytest.raises(CannotWork, match="AccessDenied"):
        open_store(replica.url, endpoint).put_new("web1/x", b"x")

    shutil.rmtree(site.logs)
    backup.rename(site.logs)
    site.scan()
    assert len(site.events(rule="replica-diverged")) == 1 and replica.row()["histories"] == 2


def test_a_listing_goes_on_across_pages_and_a_put_never_replaces(s3, endpoint, monkeypatch):
    store = open_store("s3://audit/pages", endpoint)
    keys = [object_key("web1", 1, number) for number in (1, 2, 3)]
    assert [store.put_new(key, b"first") for key in (*keys, keys[0])] == [True, True, True, False]
    for _ in range(4):
        s3.put_object(Bucket=BUCKET, Key=f"pages/{keys[1]}", Body=b"later")
    s3.put_object(Bucket=BUCKET, Key="pages/web1/z \x01<junk>", Body=b"x")

    from botocore.paginate import Paginator

    paginate = Paginator.paginate
    monkeypatch.setattr(Paginator, "paginate", lambda self, **it: paginate(self, MaxKeys=2, **it))
    listed = list(store.objects("web1/", keys[1]))
    assert [it.key for it in listed] == [*keys[1:], "web1/z \x01<junk>"]
    assert [bool(it.change) for it in listed] == [True, False, False]
    assert store.get(keys[1], 100, listed[0].version) == b"first" and store.get(keys[1], 2) == b"la"
    with pytest.raises(CannotWork, match="NoSuchBucket"):
        open_store("s3://absent", endpoint).top_names()
