"""The hand render: the actions as a picture, shaded hands on black."""

from collections.abc import Callable

import numpy as np
import torch
from numpy import ndarray

from handcast.geometry import invert, transform_points
from handcast.geometry.cameras import Intrinsics
from handcast.hands.registry import hand_model
from handcast.media.overlay import HAND_COLOURS
from handcast.media.raster import Light, Mesh, render
from handcast.models.batching import Track
from handcast.models.world_base.clips import Pictures
from handcast.models.world_base.config import WorldConfig


def render_hands(
    track: Track,
    K: Intrinsics,
    config: WorldConfig,
    light: Light,
    limbs: Callable[[ndarray, ndarray], list[Mesh]] = lambda joints, sides: [],
) -> Pictures:
    """`limbs` gives more meshes, for the joints of a frame's hands and their sides."""
    hand = hand_model(config.hand_model)
    joints = transform_points(invert(track.camera)[:, None], track.joints).astype(np.float32)
    pictures = np.empty((len(joints), *config.size, 3), np.uint8)
    with torch.no_grad():
        vertices = hand.skin(joints, track.valid)
    for frame, valid in enumerate(track.valid):
        sides = np.flatnonzero(valid)
        meshes = [Mesh(vertices[frame, side], hand.faces[side], HAND_COLOURS[side]) for side in sides]
        pictures[frame] = render(meshes + limbs(joints[frame, sides], sides), K, config.size, light=light).colour
    return pictures
