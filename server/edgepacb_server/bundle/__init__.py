"""The bundle, and what it holds: the model with its task, the goal, the stop rule and the certificate."""

from edgepacb_server.bundle.bundle import BUNDLE_FILE, Bundle

__all__ = ["BUNDLE_FILE", "Bundle"]
