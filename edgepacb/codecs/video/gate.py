"""The gate, which holds back a frame that differs little from the last one coded."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edgepacb.codecs.video.kernels import TILE
from edgepacb.codecs.video.pictures import PictureLayout
from edgepacb.codecs.video.scene import Scene
from edgepacb.frames import Frame

_RELIT_TILES = 0.4  # the least share of the picture whose change is one of light, and no visitor
_LEAST_LEVEL = 1.0  # however dim the scene, rounding to whole grey levels is no change
_NOISE_MARGIN = 4.0  # the worst tile of pure noise, over the median one
_MOST_NOISE = 4.0  # a larger change of the median tile is no noise, but a change of the whole scene
_MOST_HELD = 9  # frames in a row
_NEAR = 3  # tiles


class Gate:
    """A test for change since the last frame that passed: σ² over 4×4 means, in the worst 16×16 tile.

    The means hide sensor noise, and the worst tile shows an intruder too small to move the whole frame's σ².
    Frames are compared with the last one that passed, not with the one before, so slow change adds up and passes too.
    The level is for a scene of this `contrast`. It falls with the scene's own, and stays above its noise.

    Someone who has just been seen keeps their box while they shift or wave. So for a few frames after one that passed,
    the level near its changes is `hold` times as high. Anywhere else it stays as it is.
    """

    def __init__(
        self, layout: PictureLayout, level: float, contrast: float, light: float = 1.0, *, hold: float = 1.0
    ) -> None:
        """It overlooks a picture that is just brighter or darker all over, up to the factor `light`."""
        self._layout, self._level, self._contrast, self._light = layout, level, contrast, light
        self.scene: Scene | None = None  # of the last frame that passed
        self._hold, self._held = hold, _MOST_HELD + 1  # the frames since one passed
        self._factors: Frame = np.ones(layout.area // TILE**2)  # of each tile's level, while it is holding

    @property
    def holding(self) -> bool:
        """Whether the last frame met a raised level, or the next one will."""
        return self._hold > 1 and self._held <= _MOST_HELD

    def passes(self, padded: Frame, *, remember: bool = True) -> bool:
        """Whether this frame shows something new. The first one does, and at a level of 0 so does every other."""
        scene = Scene(self._layout, padded)
        if self.scene and self._level:
            changes, self._held = scene.changes(self.scene), self._held + 1
            if not self._is_new(changes / self._factors if self.holding else changes, scene, self.scene):
                return False
            if self._hold > 1:
                noise = _NOISE_MARGIN * min(scene.quantile(changes, 0.5), _MOST_NOISE)
                self._hold_near(changes >= self._level_in(self.scene) + noise)
        if remember:
            self.scene = scene
        return True

    def _hold_near(self, changed: Frame) -> None:
        tiles: Any = np.pad(changed.reshape(self._layout.height // TILE, -1), _NEAR)
        for axis in range(2):
            tiles = sliding_window_view(tiles, 2 * _NEAR + 1, axis).any(axis=-1)
        self._factors, self._held = np.where(tiles.ravel(), self._hold, 1.0), 0

    def _is_new(self, changes: Frame, scene: Scene, last: Scene) -> bool:
        if not self._differs(changes, last):
            return False
        if self._light == 1 or not 1 / self._light < (gain := scene.gain_over(last)) < self._light:
            return True
        relit = scene.changes(last, gain)  # a lamp, a caption or a letterbox's bar does not follow the light
        return self._differs(np.minimum(changes, relit), last) or bool(np.mean(relit < changes) < _RELIT_TILES)

    def _differs(self, changes: Frame, scene: Scene) -> bool:
        worst = float(changes.max())
        if not self._contrast:
            return worst >= self._level
        above = worst - self._level_in(scene)
        if not 0 <= above < _NOISE_MARGIN * _MOST_NOISE:
            return above >= 0
        return above >= _NOISE_MARGIN * scene.quantile(changes, 0.5)

    def _level_in(self, scene: Scene) -> float:
        return max(self._level / scene.dimness(self._contrast) ** 2, min(self._level, _LEAST_LEVEL))
