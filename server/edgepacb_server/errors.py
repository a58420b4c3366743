"""The errors of the server side."""

from edgepacb.errors import EdgepacbError


class ModelError(EdgepacbError):
    """The model cannot be loaded, raised, gave unusable scores, or is not the one that was calibrated."""


class CertificationError(EdgepacbError):
    """The η asked for cannot be certified from these frames."""
