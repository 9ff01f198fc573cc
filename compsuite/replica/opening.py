"""From a replica's URL to its store."""

import importlib.util

from compsuite.errors import UsageError
from compsuite.records.replica import ReplicaUrl, check_endpoint
from compsuite.replica.folder_store import FolderStore
from compsuite.replica.s3_store import S3Store
from compsuite.replica.store import Credentials, Store


def open_store(url: str, endpoint: str = "", credentials: Credentials | None = None) -> Store:
    """The store at a URL. Nothing is connected to yet. Raises UsageError."""
    place = check_store(url, endpoint)
    if not place.bucket:
        return FolderStore(place.path)
    return S3Store(place, endpoint, credentials)


def check_store(url: str, endpoint: str = "") -> ReplicaUrl:
    """Raise UsageError unless the URL and the endpoint can be used on this installation."""
    what = "the replica's URL"
    try:
        place, what = ReplicaUrl.parse(url), "the endpoint"
        if endpoint:
            check_endpoint(endpoint)
    except ValueError as error:
        raise UsageError(f"{what} {error}.") from None
    if place.bucket and importlib.util.find_spec("boto3") is None:
        raise UsageError('a replica on S3 needs boto3. Install CompSuite as "compsuite[s3]".')
    return place
