"""Whether an episode's camera could have seen its hands. Models work in that camera's frame, so it has to be real."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from handcast.errors import HandcastError
from handcast.geometry import invert, look_at, transform_points, unit
from handcast.hands.skeleton import MIDDLE_KNUCKLE, WRIST

if TYPE_CHECKING:
    from handcast.data.episode import Episode

# Metres from the hands to the eyes: back along the fingers, and up.
_BEHIND, _ABOVE = 0.3, 0.35


def require_viewpoint(episode: "Episode", frames: slice = slice(None)) -> None:
    """Refuse hands that are in another world than their camera. A tracker's are in the camera's by construction."""
    if episode.source == "model-labelled" and episode.intrinsics is not None:
        return
    cameras, valid = episode.T_world_camera[frames], episode.valid[frames]
    if not valid.any():
        return
    hands = transform_points(invert(cameras), episode.joints[frames, :, MIDDLE_KNUCKLE])[valid]
    metres, degrees = np.linalg.norm(hands, axis=-1), np.degrees(np.arctan2(np.hypot(*hands.T[:2]), hands[:, 2]))
    if _has_no_camera(episode):
        # Within the wearer's reach, or well inside the view of a camera across the room.
        in_view = (hands[:, 2] > 0.12) & (((metres < 1.4) & (degrees < 70)) | ((metres < 3.5) & (degrees < 30)))
        # In a world whose y or z points up, this camera would be upside down or face the ceiling.
        overturned = episode.intrinsics is None and episode.up is not None and unit(episode.up)[1:].max() > 0.9
        if in_view.mean() < 0.25 or overturned:
            raise HandcastError(
                f"it has no T_world_camera, and its joints are not in a camera's frame: {_where(metres, degrees)}; "
                "give the head's poses, or place a head with episode.with_head(up)"
            )
    elif ((metres > 5) | (degrees > 135)).all():
        raise HandcastError(
            f"{_where(metres, degrees)}; check that T_world_camera maps camera points to the joints' world, "
            "with z forward and y down"
        )


def _where(metres: np.ndarray, degrees: np.ndarray) -> str:
    return f"its hands are {np.median(metres):.1f} m from the camera and {np.median(degrees):.0f}° off its axis"


def viewpoint_caveats(episode: "Episode") -> list[str]:
    """A room's origin may lie just where a camera could, and then only the user knows."""
    if episode.intrinsics is None and episode.video is None and episode.valid.any() and _has_no_camera(episode):
        return [
            "there is no T_world_camera, so the joints are taken to be in a camera's frame, with y down and z "
            "forward; for any other frame give it, or use episode.with_head(up)"
        ]
    return []


def _has_no_camera(episode: "Episode") -> bool:
    return bool((episode.T_world_camera == np.eye(4)).all())


def with_head(episode: "Episode", up: ArrayLike | None) -> "Episode":
    up = episode.up if up is None else np.asarray(up, float)
    if up is None or up.shape != (3,) or not 0 < np.linalg.norm(up) < np.inf:
        raise HandcastError("a head is placed above the hands; give the world's up direction, such as [0, 1, 0]")
    if episode.video is not None:
        raise HandcastError("its pictures come from a real camera; give that camera's poses as T_world_camera")
    if not episode.valid.any():
        raise HandcastError("it has no hand to place a head by; mark a hand as valid")
    first, up = episode.valid.any(1).argmax(), unit(up)
    hands = episode.joints[first, episode.valid[first]]
    ahead = (hands[:, MIDDLE_KNUCKLE] - hands[:, WRIST]).sum(0)
    ahead, centre = unit(ahead - up * (ahead @ up) + 1e-9), hands[:, MIDDLE_KNUCKLE].mean(0)
    camera = look_at(centre - _BEHIND * ahead + _ABOVE * up, centre + 0.1 * ahead, up)
    still: Any = {"T_world_camera": np.tile(camera, (len(episode), 1, 1)), "camera_translation_known": False}
    return replace(episode, **still, causal_T_world_camera=None, camera_lost=None, up=up)
