"""The model of the `[replica]` section."""

import os
import re
import socket
from typing import Annotated

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator

from compsuite.config.sinks import SecretFile
from compsuite.config.values import Interval, Section
from compsuite.records.replica import HOST_NAME, HOST_NAME_RULE, Destination, ReplicaUrl, check_endpoint


class ReplicaSettings(Section):
    """The `[replica]` section: where the ledger is shipped to. An empty `url` turns that off."""

    url: str = ""
    host: str = Field("", validate_default=True)
    endpoint: str = ""
    credentials_file: Annotated[SecretFile | None, BeforeValidator(lambda it: None if it == "" else it)] = (
        None
    )
    every_seconds: Interval = 10.0

    @field_validator("url")
    @classmethod
    def _check_url(cls, url: str) -> str:
        if url:
            ReplicaUrl.parse(url)
        return url.rstrip("/")

    @field_validator("host")
    @classmethod
    def _check_host(cls, host: str, info: ValidationInfo) -> str:
        """Fill in the host name, so that the ledger has it and a rename shows as a change of the config."""
        if not host and info.data.get("url"):
            host = re.sub(r"[^A-Za-z0-9._-]", "_", socket.gethostname()).lstrip("._-") or "localhost"
        if host and not HOST_NAME.fullmatch(host):
            raise ValueError(HOST_NAME_RULE)
        return host

    @field_validator("endpoint")
    @classmethod
    def _check_endpoint(cls, endpoint: str) -> str:
        return endpoint and check_endpoint(endpoint)

    @property
    def destination(self) -> Destination:
        return Destination(self.url, self.endpoint, self.host)

    @property
    def folder(self) -> str | None:
        """The folder that a `file://` URL names."""
        return os.path.normpath(ReplicaUrl.parse(self.url).path) if self.url.startswith("file:") else None
