"""Progress through frames, on standard error."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

logger = logging.getLogger(__name__)

_SECONDS_A_LINE = 15


@contextmanager
def progress_bar(title: str | None, total: int | None) -> Iterator[Callable[[int], object]]:
    """A bar on a terminal, a line now and then in a log, and nothing without a title. Call it with each count."""
    if title is None:
        yield lambda frames: None
        return
    if sys.stderr.isatty():
        with tqdm(desc=title, total=total, unit=" frames", leave=False) as bar:
            yield bar.update
        return
    logger.info("%s", title)
    done, told = 0, time.monotonic()

    def advance(frames: int) -> None:
        nonlocal done, told
        done += frames
        if time.monotonic() - told > _SECONDS_A_LINE:
            told = time.monotonic()
            logger.info("%s: %s frames", title, f"{done:,} of {total:,}" if total else f"{done:,}")

    yield advance
