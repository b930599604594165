"""A picture taken apart: the scene, and in front of it the limbs and the thing, wherever a motion takes them."""

from functools import lru_cache
from itertools import compress, permutations
from typing import NamedTuple

import cv2
import numpy as np
import torch
from jaxtyping import Float
from numpy import ndarray

from handcast.geometry import invert, transform_points
from handcast.geometry.cameras import Intrinsics
from handcast.hands.model import HandModel
from handcast.media.cutout import blend, filled
from handcast.media.images import Picture
from handcast.models.batching import Track
from handcast.models.layered.limbs import Hand, Limb, skin_of
from handcast.models.layered.outlines import outlines_of
from handcast.models.layered.sprites import Pixels, laid_over
from handcast.models.layered.things import Thing
from handcast.models.world_base.clips import Handled

# Metres that a limb or a thing has gone when its old place starts to be filled in, and when that is complete.
_STIRRED, _GONE = 0.004, 0.012
# The rim that is filled in with it, as a share of the focal length: it takes the blur, and some shadow.
_RIM = 0.025
# The longest side at which holes are filled, in pixels.
_FILLED = 128
_THING = 2


class Frame(NamedTuple):
    # As the first camera would see it, without whatever has left its place.
    scene: Picture
    # Where that is filled in.
    hole: Float[ndarray, "height width"]
    # As this frame's camera sees it.
    front: Pixels


class _Place(NamedTuple):
    """Of a limb or the thing, in the picture."""

    solid: Float[ndarray, "height width"]
    hole: Float[ndarray, "height width"]
    # How far it has left it by each frame, from 0 to 1.
    gone: Float[ndarray, " T"]


class Layers:
    def __init__(self, picture: Picture, K: Intrinsics, track: Track, model: HandModel, thing: Handled | None) -> None:
        """The track's first frame is that of the picture."""
        self._picture, self._K = picture, K
        joints = transform_points(invert(track.camera)[:, None], track.joints).astype(np.float32)
        with torch.no_grad():
            vertices = model.skin(joints, track.valid)
        hands = {
            side: Hand(side, joints[:, side], track.valid[:, side], vertices[:, side], model.faces[side])
            for side in np.flatnonzero(track.valid.any(0)).tolist()
        }
        outlines = outlines_of(picture, K, {side: hand.joints[0] for side, hand in hands.items() if hand.valid[0]})
        skin = skin_of(picture, K, [(hands[side], outline) for side, outline in outlines.items()])
        self._limbs = {
            side: Limb(picture, K, hand, track.camera, outlines.get(side), skin) for side, hand in hands.items()
        }
        for limb, other in permutations(self._limbs.values(), 2):
            limb.arm.copy_from(other.arm)
        self._depths = joints[:, :, :, 2].mean(-1)
        # By side, or `_THING`.
        self._places = {
            side: _Place(outline.limb, _hole(outline.extent, K), _gone(track.joints[:, side], track.valid[:, side]))
            for side, outline in outlines.items()
        }
        self._thing = thing and Thing(picture, K, track.camera, thing)
        if thing and self._thing:
            opacity = self._thing.opacity
            solid = (opacity - sum(outline.extent for outline in outlines.values())).clip(0)
            self._places[_THING] = _Place(solid, _hole(opacity, K), _gone(transform_points(thing.poses, thing.points)))
        holes = [place.hole > 0 for place in self._places.values() if place.gone.any()]
        self._cleared = filled(picture, np.any(holes, 0), _FILLED) if holes else picture
        self._scene = lru_cache(2)(self._without)

    def at(self, frame: int) -> Frame:
        gone, size = {key: float(place.gone[frame]) for key, place in self._places.items()}, self._picture.shape[:2]
        # A limb that has not stirred is still a part of the scene.
        sides = sorted((side for side in self._limbs if gone.get(side, 1)), key=lambda side: -self._depths[frame, side])
        sprites = [sprite for side in sides for sprite in self._limbs[side].sprites(frame)]
        thing = self._thing.sprite(frame) if self._thing and (gone[_THING] or sprites) else None
        return Frame(*self._scene(*gone.values()), laid_over(sprites, size, thing, is_drawn=bool(gone.get(_THING))))

    def _without(self, *shares: float) -> tuple[Picture, Float[ndarray, "height width"]]:
        """Each place's share is filled in, but not over whatever has stayed."""
        hole, places = np.zeros(self._picture.shape[:2], np.float32), list(self._places.values())
        for place, share in compress(zip(places, shares, strict=True), shares):
            hole = np.maximum(hole, share * place.hole)
        for place in compress(places, np.logical_not(shares)):
            hole *= 1 - place.solid
        return blend(self._picture, self._cleared, hole), hole


def _hole(extent: Float[ndarray, "height width"], K: Intrinsics) -> Float[ndarray, "height width"]:
    rim = max(2, round(_RIM * K[0, 0]))
    grown = cv2.dilate(
        (extent > 0.3).astype(np.uint8), cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * rim + 1,) * 2)
    )
    return (2 * cv2.blur(grown.astype(np.float32), (rim + 1,) * 2) - 1).clip(0)


def _gone(points: Float[ndarray, "T n 3"], valid: ndarray | bool = True) -> Float[ndarray, " T"]:
    """From 0 to 1. A hand that is lost while it has not stirred stays in the picture."""
    furthest = np.maximum.accumulate(np.linalg.norm(points - points[0], axis=-1).mean(-1) * valid)
    return ((furthest - _STIRRED) / (_GONE - _STIRRED)).clip(0, 1)
