"""CompSuite: a file-audit daemon with a signed ledger.

The names in `__all__` are the Python API and stay compatible. Every other module is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from compsuite.version import __version__ as __version__

if TYPE_CHECKING:
    from compsuite import verify
    from compsuite.api import load_config, scan
    from compsuite.config.model import Config
    from compsuite.errors import CannotWork, CompSuiteError, UsageError
    from compsuite.escalation import should_escalate
    from compsuite.records.severity import Severity

__all__ = [
    "CannotWork",
    "CompSuiteError",
    "Config",
    "Severity",
    "UsageError",
    "load_config",
    "scan",
    "should_escalate",
    "verify",
]

# Loaded on first use: workers and the verifier import this package and must not pull in the rest.
_MODULE_OF = {
    "CannotWork": "errors",
    "CompSuiteError": "errors",
    "Config": "config.model",
    "Severity": "records.severity",
    "UsageError": "errors",
    "load_config": "api",
    "scan": "api",
    "should_escalate": "escalation",
}


def __getattr__(name: str) -> Any:
    if name == "verify":
        return import_module(f"{__name__}.verify")
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
