"""The layouts of a model's input: which axis is which, and so what shape its frames must have.

A layout names the input's axes (see `options.LAYOUTS`). Frames always have their channels last. How a frame is
arranged depends on its shape alone, so a model needs no memory of the spec that it once chose.
"""

import math
from typing import NamedTuple, TypeAlias

from edgepacb.errors import UsageError
from edgepacb.frames import MAX_IMAGE_CHANNELS, FrameSpec, Kind
from edgepacb_server.errors import ModelError

Shape: TypeAlias = tuple[int, ...]
Dims: TypeAlias = tuple[int | None, ...]  # None stands for an axis of any size

_BY_RANK = {1: ("f",), 2: ("nf", "tc", "ct", "hw"), 3: ("ntc", "nct", "nhw", "chw", "hwc"), 4: ("nchw", "nhwc")}
_UNCHANGED = ("nf", "ntc", "nhwc")  # for frames of one, two and three axes
_RGB = 3
_FEW = 16  # an axis no longer than this is taken for a window's channels, as in `FrameSpec.of`


class InputLayout(NamedTuple):
    """One way to name the axes of a model's input, with their sizes."""

    axes: str
    dims: Dims

    @property
    def frame_axes(self) -> str:
        return "f" if "f" in self.axes else "hwc" if "h" in self.axes else "tc"

    @property
    def batch(self) -> int | None:
        """The number of frames in each call, where that is fixed."""
        return self.dims[0] if "n" in self.axes else 1

    def size(self, axis: str) -> int | None:
        return self.dims[self.axes.index(axis)] if axis in self.axes else 1

    def sizes_of(self, shape: Shape) -> Shape:
        """`shape` with one entry for each of `frame_axes`."""
        if "f" in self.axes:
            return (math.prod(shape),)
        return shape if len(shape) >= len(self.frame_axes) else (*shape, 1)

    def takes(self, shape: Shape) -> bool:
        sizes = self.sizes_of(shape)
        return len(sizes) == len(self.frame_axes) and all(
            self.size(axis) in (None, size) for axis, size in zip(self.frame_axes, sizes, strict=True)
        )


class InputShape:
    """A model's input, with the layouts that it may have. `dims` is None where even the number of axes is unknown."""

    def __init__(self, dims: Dims | None, layout: str | None, size: Shape | None = None) -> None:
        self._usual = dict(zip("hw", size or (), strict=False))  # an image's sizes, where the input leaves them free
        self._dims = dims
        self._stated = layout
        if dims is not None and len(dims) not in _BY_RANK:
            raise ModelError(f"the model's input is {self}; export it with 1 to 4 axes, or wrap it in a function")
        if dims is not None and layout and len(layout) != len(dims):
            raise UsageError(
                f"--layout {layout} has {len(layout)} axes and the model's input is {self}; "
                f"choose from {', '.join(_BY_RANK[len(dims)])}"
            )
        names = (layout,) if layout else _UNCHANGED if dims is None else _BY_RANK[len(dims)]
        self._layouts = [InputLayout(name, dims or (None,) * len(name)) for name in names]
        self._unknown = dims is None and not layout

    def __str__(self) -> str:
        return "×".join(str(size or "?") for size in self._dims) if self._dims else self._stated or "of unknown shape"

    def layout_for(self, shape: Shape) -> InputLayout:
        if self._unknown:
            return self._layouts[len(shape) - 1]
        for layout in self._layouts:
            if layout.takes(shape):
                return layout
        mend = "Give --shape to resize images; windows are never resampled, so cut them to the model's size"
        if len(shape) == 2 and any(layout.takes((*shape, _RGB)) for layout in self._layouts):
            mend = f"That shape is grey; for colour, give --shape {shape[0]},{shape[1]},{_RGB}"
        raise ModelError(
            f"the model's input is {self}, which does not take frames of shape {'×'.join(map(str, shape))}. {mend}"
        )

    def frame_for(self, sample: FrameSpec | None, shape: Shape | None) -> tuple[Shape, Kind]:
        """The shape and kind to which frames like `sample` are fitted, given the user's `shape`."""
        kind = self._kind(sample, shape)
        if shape is None:
            shape = self._declared() if sample is None else self._resized(sample) if kind == "image" else sample.shape
        self.layout_for(shape)
        kind = kind or self._likely_kind(shape)
        fitting = {layout.axes for layout in self._layouts if layout.takes(shape)}
        for rivals in (("nchw", "nhwc"), ("ntc", "nct")):
            if fitting.issuperset(rivals) and (kind == "window" or "h" in rivals[0]):
                raise self._ambiguous(rivals)
        return shape, kind

    def _kind(self, sample: FrameSpec | None, shape: Shape | None) -> Kind | None:
        if shape and len(shape) != 2:
            return "window" if len(shape) == 1 else "image"
        if self._stated and "t" in self._stated:
            return "window"
        if sample is None or (shape and len(sample.shape) == 1):  # a table's row may be an image's pixels
            return None
        return sample.kind

    def _likely_kind(self, shape: Shape) -> Kind:
        if len(shape) == 3 or all("h" in layout.axes for layout in self._layouts):
            return "image"
        return "window" if len(shape) == 1 or _FEW >= shape[1] <= shape[0] // 4 else "image"

    def _resized(self, sample: FrameSpec) -> Shape:
        """An image takes the sizes that the model fixes, and keeps the others."""
        if self._unknown or not (layout := self._image_layout()):
            return sample.shape
        transposed = layout.takes(sample.shape[::-1]) and not layout.takes(sample.shape)
        if layout.axes == "nhw" and transposed and not self._stated:  # perhaps a wide window, taken for an image
            raise self._ambiguous(("nhw", "nct"))
        height, width = self._size(layout, "h") or sample.shape[0], self._size(layout, "w") or sample.shape[1]
        channels = layout.size("c") or sample.channels
        if channels == sample.channels:
            return (height, width, *sample.shape[2:])
        return (height, width) if channels == 1 else (height, width, channels)

    def _size(self, layout: InputLayout, axis: str) -> int | None:
        return layout.size(axis) or self._usual.get(axis)

    def _image_layout(self) -> InputLayout | None:
        """None for a flat input, which tells nothing of height and width."""
        if "f" in self._layouts[0].axes:
            return None
        images = [layout for layout in self._layouts if "h" in layout.axes]
        if len(self._layouts[0].axes) == 3:
            return next((layout for layout in images if layout.size("c") == _RGB), images[0])
        possible = [layout for layout in images if (layout.size("c") or 1) <= MAX_IMAGE_CHANNELS]
        if not possible:
            raise ModelError(
                f"the model's input is {self}, and an image has at most {MAX_IMAGE_CHANNELS} channels; "
                "wrap the model in a function that prepares its input"
            )
        likely = [layout for layout in possible if layout.size("c")] or possible
        if len(likely) > 1:
            raise self._ambiguous(("nchw", "nhwc"))
        return likely[0]

    def _declared(self) -> Shape:
        """The frames' shape from the input alone."""
        rank = len(self._layouts[0].axes)
        if "f" in self._layouts[0].axes:
            sizes: Dims = (None,)
        else:
            layout = self._layouts[0] if self._stated else self._image_layout() if rank == 4 else self._likely_layout()
            sizes = tuple(self._size(layout, axis) for axis in layout.frame_axes) if layout else (None,)
        known = tuple(size for size in sizes if size)
        if len(known) < len(sizes):
            raise UsageError(
                f"the model does not tell the frames' shape (its input is {self}); give --shape, as HEIGHT,WIDTH"
                "[,CHANNELS] or SAMPLES[,CHANNELS], and --dtype unless they are 8-bit images"
            )
        return known[:-1] if known[-1] == 1 else known

    def _likely_layout(self) -> InputLayout | None:
        """Of three axes, a short one is the channels. None if the sizes are too few to tell."""
        dims = self._layouts[0].dims
        if None in dims[1:]:
            return None
        short = ((dims[1] or 1) <= _FEW, (dims[2] or 1) <= _FEW)
        if dims[0] in (None, 1):
            name = {(False, True): "ntc", (True, False): "nct", (False, False): "nhw"}.get(short)
        else:
            name = "chw" if dims[0] == _RGB else "hwc" if dims[2] == _RGB and dims[0] == dims[1] else None
        if name is None:
            raise self._ambiguous(_BY_RANK[3])
        return InputLayout(name, dims)

    def _ambiguous(self, layouts: tuple[str, ...]) -> UsageError:
        choices = " or ".join(layouts)
        return UsageError(f"the model's input is {self}, which can be read in several ways; give --layout {choices}")
