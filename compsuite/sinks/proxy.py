"""The proxy that the environment names for a URL.

httpx reads `NO_PROXY` as URL patterns, and fails every request if one entry, such as `fd00::/8`, is not one.
"""

import contextlib
import ipaddress
import urllib.request
from urllib.parse import SplitResult, urlsplit

_DEFAULT_PORTS = {"http": 80, "https": 443}


def proxy_for(url: str) -> str | None:
    """None for a direct connection."""
    target, proxies = urlsplit(url), urllib.request.getproxies()
    proxy = proxies.get(target.scheme) or proxies.get("all")
    if not proxy or any(_covers(entry, target) for entry in proxies.get("no", "").replace(",", " ").split()):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _covers(entry: str, target: SplitResult) -> bool:
    """Whether an entry of `NO_PROXY` takes in the target. One that makes no sense takes in nothing."""
    host = (target.hostname or "").rstrip(".")
    if _is_in_network(host, entry):
        return True
    try:
        listed = urlsplit(entry if "://" in entry else f"all://{entry}")
        if listed.port not in (None, target.port or _DEFAULT_PORTS[target.scheme]):
            return False
    except ValueError:
        return False
    name = (listed.hostname or "").rstrip(".")
    if not name or listed.scheme not in ("all", target.scheme):
        return False
    if listed.hostname == "*" or _is_in_network(host, name):
        return True
    return host == name or host.endswith("." + name.lstrip("*."))


def _is_in_network(host: str, network: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(network, strict=False)
    return False
