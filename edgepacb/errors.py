"""The errors that edgepacb raises on purpose. Each message names the cause and the mend."""


class EdgepacbError(Exception):
    """The base of them all. The command line prints these without a traceback and exits 1."""


class InputError(EdgepacbError, ValueError):
    """A frame, file or argument that cannot be used."""


class UsageError(InputError):
    """Options that are missing, out of range or at odds. The command line exits 2."""


class DecodeError(EdgepacbError, ValueError):
    """Bytes that are not a valid code for the frame they claim to be."""
