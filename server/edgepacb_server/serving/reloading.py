"""Takes up a bundle file again when it changes, or on request."""

from concurrent.futures import Future
from pathlib import Path

from edgepacb.system.background import in_background
from edgepacb_server.bundle import Bundle
from edgepacb_server.inference.replay import Replay


def warmed_up(bundle: Bundle) -> Bundle:
    """Compile or load the kernels now, so that no sensor waits for them."""
    frame = bundle.predictor.probes[:1]
    Replay(bundle.predictor, bundle.policy, bundle.stop)(frame)
    exact = Bundle.exact(bundle.predictor, bundle.goal)
    Replay(exact.predictor, exact.policy, exact.stop)(frame)
    return bundle


class Reloader:
    """A watch on the bundle file, which loads a new version in the background."""

    def __init__(self, path: Path) -> None:
        """Make it before the bundle is first loaded, so that no change in between is missed."""
        self.path = path
        self.requested = False
        self._loaded = self._seen = self._signature()
        self._job: Future[Bundle] | None = None

    def poll(self) -> Bundle | None:
        """A bundle that has just finished loading. Raises what loading it raised."""
        if self._job:
            if not self._job.done():
                return None
            job, self._job = self._job, None
            return job.result()
        signature = self._signature()
        settled, self._seen = signature == self._seen, signature  # a file that is still being copied is left alone
        if self.requested or (settled and signature not in (self._loaded, None)):
            self.requested, self._loaded = False, signature
            self._job = in_background(lambda: warmed_up(Bundle.load(self.path)))
        return None

    def _signature(self) -> tuple[int, int, int] | None:
        try:
            stat = self.path.stat()
        except OSError:
            return None
        return stat.st_ino, stat.st_size, stat.st_mtime_ns
