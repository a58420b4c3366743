"""The gate, which holds back a frame that differs little from the last one coded."""

import numpy as np

from edgepacb.codecs.video.pictures import PictureLayout
from edgepacb.codecs.video.scene import Scene
from edgepacb.frames import Frame

_RELIT_TILES = 0.4  # the least share of the picture whose change is one of light, and no visitor
_LEAST_LEVEL = 1.0  # however dim the scene, rounding to whole grey levels is no change
_NOISE_MARGIN = 4.0  # the worst tile of pure noise, over the median one
_MOST_NOISE = 4.0  # a larger change of the median tile is no noise, but a change of the whole scene


class Gate:
    """A test for change since the last frame that passed: σ² over 4×4 means, in the worst 16×16 tile.

    The means hide sensor noise, and the worst tile shows an intruder too small to move the whole frame's σ².
    Frames are compared with the last one that passed, not with the one before, so slow change adds up and passes too.
    The level is for a scene of this `contrast`. It falls with the scene's own, and stays above its noise.
    """

    def __init__(self, layout: PictureLayout, level: float, contrast: float, light: float = 1.0) -> None:
        """It overlooks a picture that is just brighter or darker all over, up to the factor `light`."""
        self._layout, self._level, self._contrast, self._light = layout, level, contrast, light
        self.scene: Scene | None = None  # of the last frame that passed

    def passes(self, padded: Frame, *, remember: bool = True) -> bool:
        """Whether this frame shows something new. The first one does, and at a level of 0 so does every other."""
        scene = Scene(self._layout, padded)
        if self.scene and self._level and not self._is_new(scene, self.scene):
            return False
        if remember:
            self.scene = scene
        return True

    def _is_new(self, scene: Scene, last: Scene) -> bool:
        if not self._differs(changes := scene.changes(last), last):
            return False
        if self._light == 1 or not 1 / self._light < (gain := scene.gain_over(last)) < self._light:
            return True
        relit = scene.changes(last, gain)  # a lamp, a caption or a letterbox's bar does not follow the light
        return self._differs(np.minimum(changes, relit), last) or bool(np.mean(relit < changes) < _RELIT_TILES)

    def _differs(self, changes: Frame, scene: Scene) -> bool:
        worst = float(changes.max())
        if not self._contrast:
            return worst >= self._level
        above = worst - max(self._level / scene.dimness(self._contrast) ** 2, min(self._level, _LEAST_LEVEL))
        if not 0 <= above < _NOISE_MARGIN * _MOST_NOISE:
            return above >= 0
        return above >= _NOISE_MARGIN * scene.quantile(changes, 0.5)
