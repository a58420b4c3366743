"""The source for a folder of video files."""

import logging
from collections.abc import Generator
from contextlib import closing
from pathlib import Path

from edgepacb.errors import InputError
from edgepacb.sources.base import Item, Source, unicode_name
from edgepacb.sources.folders import label_of
from edgepacb.sources.options import SourceOptions
from edgepacb.sources.video import VideoFile

logger = logging.getLogger(__name__)


class ClipFolder(Source):
    """The frames of each clip in turn. A frame is named after its clip, and labelled by its subfolder."""

    takes = VideoFile.takes
    kind = "image"

    def __init__(self, root: Path, names: list[str], options: SourceOptions) -> None:
        super().__init__(f"the folder of clips {root}", options)
        self._root = root
        labels = [label_of(name) for name in names]
        self._set_count(None, labels if any(label is not None for label in labels) else None)
        self.count = None  # the labels were one for each clip
        self._names = [name for name in names if self._keeps(label_of(name))]

    def _items(self) -> Generator[Item, None, None]:
        index = 0
        for name in self._names:
            clip = VideoFile(self._root / name, SourceOptions(fps=self.options.fps))
            try:
                with closing(clip._items()) as items:
                    for item in items:
                        yield item._replace(index=index, name=unicode_name(name), label=label_of(name))
                        index += 1
            except InputError as error:
                self.skipped += 1
                logger.warning("skipped a clip, or the rest of it: %s", error)
            finally:
                self.skipped += clip.skipped
