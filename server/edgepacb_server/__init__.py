"""The server side of edgepacb: train, certify, and replay. It needs the `server` extra."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from edgepacb_server import bounds
    from edgepacb_server.bundle import Bundle
    from edgepacb_server.calibration import calibrate, prices
    from edgepacb_server.errors import CertificationError, ModelError
    from edgepacb_server.inference.evaluation import evaluate
    from edgepacb_server.learners import GaussianProcess, MinCq

__all__ = [
    "Bundle",
    "CertificationError",
    "GaussianProcess",
    "MinCq",
    "ModelError",
    "bounds",
    "calibrate",
    "evaluate",
    "prices",
]

_MODULES = {
    "Bundle": "bundle",
    "CertificationError": "errors",
    "GaussianProcess": "learners",
    "MinCq": "learners",
    "ModelError": "errors",
    "bounds": "bounds",
    "calibrate": "calibration",
    "evaluate": "inference.evaluation",
    "prices": "calibration",
}


def __getattr__(name: str) -> object:
    """Imported on first use, so that `edgepacb status` does not wait for scikit-learn."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = import_module(f"{__name__}.{_MODULES[name]}")
    return module if name == "bounds" else getattr(module, name)
