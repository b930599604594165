"""The layered model's inputs: the compact model's, and for video a picture's layers at the networks' size."""

from collections.abc import Iterable

import cv2
import numpy as np
from jaxtyping import Float
from numpy import ndarray

from handcast.data.cache import cached
from handcast.errors import HandcastError
from handcast.geometry.cameras import Size
from handcast.hands.registry import hand_model
from handcast.media.video import Video
from handcast.models.compact.processor import CompactProcessor
from handcast.models.compact.views import Views, views_of
from handcast.models.layered.layers import Frame, Layers
from handcast.models.world_base.clips import Clip, Pictures
from handcast.models.world_base.config import GROUP, ConditionMask

# Of a video: by default at most; and the fewest and the most that can be asked for.
USUAL_ROWS, _FEWEST_ROWS, _MOST_ROWS = 480, 16, 2160
# In the cache's keys. It rises with any change to how layers look.
_LOOK = 2


class LayeredProcessor(CompactProcessor):
    def video_size(self, size: Size, rows: int | None = None) -> Size:
        if rows is not None and not (isinstance(rows, int) and _FEWEST_ROWS <= rows <= _MOST_ROWS):
            raise HandcastError(f"rows is {rows}; give a whole number from {_FEWEST_ROWS} to {_MOST_ROWS}")
        if (rows := rows or min(size[0], USUAL_ROWS)) == size[0]:
            return size
        # Video files need even sides.
        return rows, 2 * max(1, round(size[1] * rows / size[0] / 2))

    def shown(self, video: Video, rows: int | None = None) -> Pictures:
        return np.stack(list(video.frames(self.video_size(video.size, rows))))

    def shrunk(self, frames: Iterable[Frame]) -> Float[ndarray, "T 8 height width"]:
        """As `painted` takes them."""

        def small(layer: ndarray) -> ndarray:
            return cv2.resize(layer, self.config.size[::-1], interpolation=cv2.INTER_AREA)

        stacks = [np.dstack([small(f.scene) / np.float32(255), small(f.hole), small(f.front)]) for f in frames]
        return np.stack(stacks).transpose(0, 3, 1, 2)

    def _extras(self, clip: Clip, mask: ConditionMask) -> tuple[ndarray, Views]:
        """In training, of every fourth frame."""
        config, picture, track = self.config, self.decode(clip.rgb[:, :1])[0], clip.track.at(slice(None, None, GROUP))
        thing = clip.thing and clip.thing._replace(poses=clip.thing.poses[::GROUP])

        def layers() -> ndarray:
            frames = map(
                Layers(picture, clip.intrinsics, track, hand_model(config.hand_model), thing).at,
                range(len(track.valid)),
            )
            return (255 * self.shrunk(frames) + 0.5).clip(0, 255).astype(np.uint8)

        key = "layers", _LOOK, config.hand_model, picture, clip.intrinsics, *track, *(thing or ())
        views = views_of(track.camera, track.camera[0], clip.intrinsics, config.size)
        return cached(key, layers) / np.float32(255), views
