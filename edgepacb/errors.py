"""The errors that edgepacb raises on purpose. Each message names the cause and the mend."""


class EdgepacbError(Exception):
    """The base of them all. The command line prints these without a traceback and exits 1."""


class InputError(EdgepacbError, ValueError):
    """A frame, file or argument that cannot be used."""


class UsageError(InputError):
    """Options that are missing, out of range or at odds. The command line exits 2."""


class DecodeError(EdgepacbError, ValueError):
    """Bytes that are not a valid code for the frame they claim to be."""


class StorageError(EdgepacbError):
    """A spool, results file or folder cannot be opened or written."""


class DiskFullError(StorageError):
    """The disk has no room. Unlike any other trouble with it, this ends when something is deleted."""


class ProtocolError(EdgepacbError):
    """The peer broke the protocol. Our own misuse of a state machine is a bug, and is never this."""


class AgentTimeoutError(EdgepacbError, TimeoutError):
    """No label came in time. An accepted frame stays queued."""


class RejectedError(EdgepacbError):
    """The server will not serve this sensor until someone changes a key or a version."""


class FrameError(EdgepacbError):
    """This frame gets no label: it does not fit the policy, the model failed on it, or the agent closed first."""


class FrameDroppedError(FrameError):
    """The spool was full, and the agent was told to drop rather than wait."""
