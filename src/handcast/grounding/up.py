"""Which way is up, from how people hold their heads and from the straight edges of a room."""

from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float
from numpy import ndarray
from scipy.special import logsumexp, softmax

from handcast.data import Episode
from handcast.geometry import invert, resize_intrinsics, transform_points, unit, unproject
from handcast.geometry.cameras import Intrinsics
from handcast.hands.skeleton import MIDDLE_KNUCKLE, WRIST
from handcast.media.images import Picture, fit_within, resize

# Means and spreads in radians, for someone who works with their hands: of how far down the camera faces, of how far
# below the horizon the hands are, and of the head's tilt.
_PITCH, _HANDS_BELOW, _ROLL = np.radians([[36, 17], [52, 12], [0, 7]])
_SIDE, _MOST_EDGES, _SHORTEST_EDGE = 480, 80, 18
# The sine of the angle by which an edge may miss its vanishing point, and the log-odds that 100 pixels of it add.
_MISS, _EVIDENCE = 0.025, 3.0
# The shares of the edges that some direction explains by chance, and in a room whose edges can be fully trusted.
_BY_CHANCE, _TRUSTED = 0.35, 0.7
# Metres around the line of a hand and its forearm, whose edges are not the room's.
_ARM = 0.08
_KEPT, _REMEMBERED = 48, 5.0
# A video's up comes from a picture for each stretch of this many seconds, and from no more pictures than this.
_STRETCH, _MOST_PICTURES = 5.0, 8
# Among an episode's labels, if its up is an estimate.
_LABEL = "up"


class Ups(NamedTuple):
    """Directions in the last camera's frame, and how likely each is."""

    directions: Float[ndarray, "n 3"]
    weights: Float[ndarray, " n"]


def likely_ups(past: Episode, hands: Float[ndarray, "n 21 3"], picture: Picture | None, K: Intrinsics) -> Ups:
    """The episode's own direction, if it has one. `hands` are those of the last frame, in its camera.

    One that a tracker estimated is passed over: it is not certain, and later frames went into it.
    """
    R_world_camera = past.observed_cameras[:, :3, :3].astype(float)
    if past.up is not None and past.labels.get(_LABEL) != "model-labelled":
        return Ups(unit(past.up @ R_world_camera[-1])[None], np.ones(1))
    pitch, roll = (grid.ravel() for grid in np.meshgrid(np.radians(range(-10, 86, 2)), np.radians(range(-21, 22, 2))))
    ups = np.stack([np.sin(roll), -np.cos(pitch) * np.cos(roll), -np.sin(pitch) * np.cos(roll)], -1)
    # A head stays about level as it turns, so each earlier camera's x axis is nearly horizontal too.
    across = R_world_camera[-1 - int(_REMEMBERED * past.fps) :, :, 0] @ R_world_camera[-1]
    log_odds = _log_bell(pitch, *_PITCH) + _log_bell(ups @ across.T, *_ROLL).mean(-1)
    if len(hands):
        log_odds += _log_bell(np.arcsin(-ups @ unit(hands[:, MIDDLE_KNUCKLE]).T), *_HANDS_BELOW).mean(-1)
    if picture is not None:
        log_odds += _agreement(ups, *_edges(picture, K, hands))
    best = np.argsort(-log_odds)[:_KEPT]
    return Ups(ups[best], softmax(log_odds[best]))


def moments_for_up(frames: int, fps: float) -> list[int]:
    """The frames whose pictures `with_up` wants. A photo has none, since its up is estimated when it is needed."""
    count = min(_MOST_PICTURES, max(1, round(frames / fps / _STRETCH))) if frames > 1 else 0
    return [int((stretch + 0.5) * frames / count) for stretch in range(count)]


def with_up(episode: Episode, pictures: dict[int, Picture]) -> Episode:
    """A filmed episode with an estimate of `up`, from the pictures of some frames, at any size."""
    total = np.zeros(3)
    for frame, picture in pictures.items():
        assert episode.intrinsics is not None and episode.size is not None
        past, camera = (
            episode[max(0, frame - int(_REMEMBERED * episode.fps)) : frame + 1],
            episode.T_world_camera[frame],
        )
        hands = transform_points(invert(camera), episode.joints[frame, episode.valid[frame]])
        ups, weights = likely_ups(
            past, hands, picture, resize_intrinsics(episode.intrinsics, episode.size, picture.shape[:2])
        )
        # Each counts by its precision, though none as surer than a few degrees.
        mean = weights @ ups
        total += camera[:3, :3] @ mean / (1 - mean @ mean + np.radians(3) ** 2)
    return replace(episode, up=unit(total), labels=episode.labels | {_LABEL: "model-labelled"}) if pictures else episode


def _log_bell(x: ndarray, mean: float, spread: float) -> ndarray:
    return -0.5 * ((x - mean) / spread) ** 2


def _edges(picture: Picture, K: Intrinsics, hands: ndarray) -> tuple[Float[ndarray, "n 3"], Float[ndarray, " n"]]:
    """The longest ones: the normal of the plane through each and the camera, and its length in pixels."""
    size = fit_within(picture.shape[:2], _SIDE)
    grey = cv2.createCLAHE(2.0).apply(cv2.cvtColor(resize(picture, size), cv2.COLOR_RGB2GRAY))
    found = cv2.createLineSegmentDetector().detect(grey)[0]
    ends = np.zeros((0, 2, 2)) if found is None else found.reshape(-1, 2, 2)
    lengths = np.linalg.norm(ends[:, 0] - ends[:, 1], axis=-1)
    rays = unproject(resize_intrinsics(K, picture.shape[:2], size), ends)
    wrists, knuckles = hands[:, WRIST], hands[:, MIDDLE_KNUCKLE]
    arms = (wrists + np.arange(-1.5, 4, 0.5)[:, None, None] * (wrists - knuckles)).reshape(-1, 3)
    from_arms = np.linalg.norm(np.cross(unit(rays.mean(1))[:, None], arms), axis=-1).min(-1, initial=np.inf)
    usable = np.flatnonzero((lengths > _SHORTEST_EDGE) & (from_arms > _ARM))
    kept = usable[np.argsort(-lengths[usable])[:_MOST_EDGES]]
    return unit(np.cross(rays[kept, 0], rays[kept, 1])), lengths[kept]


def _agreement(ups: Float[ndarray, "ups 3"], normals: ndarray, lengths: ndarray) -> Float[ndarray, " ups"]:
    """Rooms have upright edges, and level ones at right angles (Coughlan and Yuille, 1999), at any heading."""
    right = unit(np.cross([0, 0, 1.0], ups))
    up, x, y = ((axis @ normals.T).astype(np.float32) for axis in (ups, right, np.cross(ups, right)))
    upright = np.minimum(np.abs(up), 8 * _MISS)  # Far misses count for nothing, and numbers near underflow are slow.

    def explained_at(heading: np.float32) -> ndarray:
        cos, sin = np.cos(heading), np.sin(heading)
        miss = np.minimum(upright, np.minimum(np.abs(cos * x + sin * y), np.abs(cos * y - sin * x)))
        return np.exp(_log_bell(miss, 0, _MISS)) @ lengths.astype(np.float32)

    # One heading at a time fits the processor's cache.
    explained = np.stack([explained_at(heading) for heading in np.radians(range(0, 90, 2), dtype=np.float32)])
    trust = np.interp(explained.max() / max(lengths.sum(), 1), [_BY_CHANCE, _TRUSTED], [0, 1]) ** 2
    return logsumexp(trust * _EVIDENCE * explained / 100, 0)
