"""The future that `Agent.submit` gives."""

import contextlib
from collections.abc import Callable
from concurrent.futures import Future

from edgepacb.result import Result
from edgepacb.sensor.queue import Outcome


class Pending(Future[Result]):
    """A frame's future. Waiting for it sends the frame at once, where it might have waited for company."""

    def __init__(self, hurrying: Callable[[], contextlib.AbstractContextManager[None]]) -> None:
        super().__init__()
        self._hurrying = hurrying
        self.set_running_or_notify_cancel()  # an accepted frame cannot be called back

    def tell(self, outcome: Outcome) -> None:
        if isinstance(outcome, Result):
            self.set_result(outcome)
        else:
            self.set_exception(outcome)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        with contextlib.nullcontext() if self.done() else self._hurrying():
            return super().exception(timeout)

    def result(self, timeout: float | None = None) -> Result:
        self.exception(timeout)
        return super().result()
