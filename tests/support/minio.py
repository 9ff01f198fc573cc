"""A real MinIO on loopback, for the tests and the benchmark of the replica."""

import contextlib
import os
import socket
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

USER, PASSWORD = "test-user", "test-password"
START_SECONDS = 120


def environment(home: Path) -> dict[str, str]:
    """The variables with which boto3 uses these credentials, and looks nowhere else for any."""
    return {
        "AWS_ACCESS_KEY_ID": USER,
        "AWS_SECRET_ACCESS_KEY": PASSWORD,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": str(home / "no-config"),
        "AWS_SHARED_CREDENTIALS_FILE": str(home / "no-credentials"),
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }


def client(endpoint: str, service: str = "s3") -> Any:
    import boto3
    import botocore.config

    return boto3.client(
        service,
        endpoint_url=endpoint,
        region_name="us-east-1",
        aws_access_key_id=USER,
        aws_secret_access_key=PASSWORD,
        config=botocore.config.Config(proxies={}),
    )


def create_locked_bucket(s3: Any, name: str) -> None:
    """Make a bucket in which every version is kept for a day, whoever asks."""
    s3.create_bucket(Bucket=name, ObjectLockEnabledForBucket=True)
    rule = {"DefaultRetention": {"Mode": "COMPLIANCE", "Days": 1}}
    s3.put_object_lock_configuration(
        Bucket=name, ObjectLockConfiguration={"ObjectLockEnabled": "Enabled", "Rule": rule}
    )


@contextlib.contextmanager
def running(program: str, home: Path) -> Iterator[str]:
    """Run the server with its data in `home`, and give its endpoint."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    settings = {"MINIO_ROOT_USER": USER, "MINIO_ROOT_PASSWORD": PASSWORD, "HOME": str(home)}
    settings |= {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off", "PATH": os.environ["PATH"]}
    command = [program, "server", "--quiet", "--address", address, str(home / "data")]
    with (
        open(home / "log", "wb") as log,
        subprocess.Popen(command, env=settings, stdout=log, stderr=log) as server,
    ):
        try:
            end = time.monotonic() + START_SECONDS
            while not _is_ready(address):
                assert server.poll() is None and time.monotonic() < end, (home / "log").read_text()
                time.sleep(0.05)
            yield f"http://{address}"
        finally:
            server.kill()


def _is_ready(address: str) -> bool:
    import http.client

    with contextlib.suppress(OSError), contextlib.closing(http.client.HTTPConnection(address)) as connection:
        connection.request("GET", "/minio/health/cluster")
        return connection.getresponse().status == 200
    return False
