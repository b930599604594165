"""The folder that `handcast generate` writes."""

from pathlib import Path
from typing import TYPE_CHECKING

from handcast.data.finding import GENERATED
from handcast.data.prediction import MOTION_FILE
from handcast.media.video import write_video

if TYPE_CHECKING:
    from handcast.models.world.model import Generation

# x264's CRF. Its default would soften the scene, and smear a picture of a few thousand pixels.
_QUALITY = 12


def write_generation(folder: Path, generation: "Generation") -> None:
    """A picture that the model saw squeezed is stretched back to the input's shape."""
    height, width = generation.video.size
    size = max(height, round(width / generation.aspect)), max(width, round(height * generation.aspect))
    size = generation.video.size if abs(width / height / generation.aspect - 1) < 0.03 else size
    write_video(folder / GENERATED, generation.video.frames(size), generation.motion.fps, _QUALITY, result=True)
    generation.motion.save(folder / MOTION_FILE)
