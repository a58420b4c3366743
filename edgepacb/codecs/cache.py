"""numba's cache of compiled kernels, made safe against power cuts and full disks.

numba does not sync its files, and trusts what it reads back: an empty file raises at every start, and a damaged one
may run as machine code. Here each file ends with a checksum, and one that fails it counts as absent.
"""

import io
import logging
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile

logger = logging.getLogger(__name__)

_CHECKSUM_BYTES = 4


class KernelCache(FunctionCache):  # type: ignore[misc]
    """The cache of one kernel. Making it raises RuntimeError if no folder can hold it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _CheckedFiles(
            self.cache_path, self._impl.filename_base, self._impl.locator.get_source_stamp()
        )

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            super().save_overload(signature, compiled)
        except OSError as error:
            logger.warning(
                "cannot cache a kernel (%s), so the next start compiles it again; check NUMBA_CACHE_DIR", error
            )


class _CheckedFiles(IndexDataCacheFile):  # type: ignore[misc]
    """A kernel's index and data files, each with a checksum after the last byte that numba reads."""

    @contextmanager
    def _open_for_write(self, path: str) -> Iterator[io.BytesIO]:
        yield (content := io.BytesIO())
        with super()._open_for_write(path) as file:
            file.write(content.getvalue() + _checksum(content.getvalue()))

    def _load_index(self) -> Any:
        return super()._load_index() if _is_whole(self._index_path) else {}

    def _load_data(self, name: str) -> Any:
        return super()._load_data(name) if _is_whole(self._data_path(name)) else None


def _is_whole(path: str) -> bool:
    try:
        stored = Path(path).read_bytes()
    except OSError:
        return False
    content, checksum = stored[:-_CHECKSUM_BYTES], stored[-_CHECKSUM_BYTES:]
    return bool(content) and _checksum(content) == checksum  # four zeros are the checksum of nothing


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(_CHECKSUM_BYTES, "little")
