"""A last call before the process ends, also in a child of multiprocessing, which does not run `atexit`."""

import atexit
import multiprocessing.util
import sys
import threading
from collections.abc import Callable


def at_exit(close: Callable[[type[BaseException] | None], None]) -> Callable[[], None]:
    """Have `close` called with the kind of error that ends the program, if one does. Returns what cancels this."""

    def call() -> None:
        close(getattr(sys, "last_type", None))

    def call_after_threads() -> None:
        """A child is finalised before it waits for its threads, which may still have frames to send."""
        others = [each for each in threading.enumerate() if not each.daemon and each is not threading.main_thread()]

        def wait_and_call() -> None:
            for thread in others:
                thread.join()
            call()

        threading.Thread(target=wait_and_call, name="edgepacb-closer", daemon=False).start()

    atexit.register(call)
    finaliser = None
    if multiprocessing.parent_process():
        finaliser = multiprocessing.util.Finalize(None, call_after_threads, exitpriority=0)

    def cancel() -> None:
        atexit.unregister(call)
        if finaliser:
            finaliser.cancel()

    return cancel
