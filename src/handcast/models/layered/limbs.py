"""A hand and its arm in any later pose, with the skin and the sleeve that one picture shows.

The arm is a card that faces the camera, with the picture's own pixels. So is the hand, for as long as it keeps its
shape; from then on it is the hand model, in the picture's colours.
"""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Float, Int
from numpy import ndarray

from handcast.geometry import invert, project, transform_points, unit
from handcast.geometry.cameras import Intrinsics, in_front
from handcast.geometry.hulls import face_normals
from handcast.hands.skeleton import MIDDLE_KNUCKLE, WRIST, guessed_forearms
from handcast.media.images import Picture
from handcast.media.raster import Light, Mesh, render
from handcast.models.layered.arms import OVERLAP, Arm
from handcast.models.layered.outlines import NEAREST, Outline, likely_skin, skin_likeness
from handcast.models.layered.sprites import Sprite, with_alpha

# For a picture that shows no hand: a skin's colour, against the average of a scene in the same light.
_USUAL_SKIN = np.array([1.45, 1.08, 0.9])
# Metres from the first wrist to the point of the body that the forearm keeps pointing at.
_ANCHOR = 0.55
# The cosine between a forearm and the line of sight, at most.
_STEEPEST = 0.6
# Metres by which the joints leave the first hand's shape before the hand model takes over, and the frames that takes.
_RESHAPED, _FADE = 0.009, 4
_LIGHT = Light(0.62, np.array([[-0.08, -0.3, -0.3], [0.08, 0.03, -0.08]]))


class Hand(NamedTuple):
    """One side over a clip, in each frame's camera. Frame 0 is that of the picture."""

    side: int
    joints: Float[ndarray, "T 21 3"]
    valid: Bool[ndarray, " T"]
    vertices: Float[ndarray, "T V 3"]
    faces: Int[ndarray, "faces 3"]


def skin_of(picture: Picture, K: Intrinsics, seen: list[tuple[Hand, Outline]]) -> Float[ndarray, "3"]:
    """The usual colour of the hands in a picture, away from their cuffs."""
    samples = [np.zeros((0, 3))]
    for hand, outline in seen:
        colours, inside = _sampled(picture, K, hand.vertices[0], outline)
        samples.append(colours[inside & (np.linalg.norm(hand.vertices[0] - hand.joints[0, WRIST], axis=-1) > 0.04)])
    if len(colours := np.concatenate(samples)) >= 20:
        return np.median(likely_skin(colours), 0)
    light = np.median(picture[::8, ::8], (0, 1))
    return _USUAL_SKIN * (light + light.mean()) / 2 * np.clip(light.mean(), 50, 150) / max(light.mean(), 1)


class Limb:
    def __init__(
        self, picture: Picture, K: Intrinsics, hand: Hand, cameras: ndarray, outline: Outline | None, skin: ndarray
    ) -> None:
        """`outline` is None for a hand that the picture does not show."""
        self._K, self._hand, self._size = K, hand, picture.shape[:2]
        self._forearms = _flattened(_forearms(hand, cameras, outline), unit(hand.joints[:, WRIST] + 1e-9))
        self.arm = Arm(K, skin)
        self._colours, self._modelled = np.broadcast_to(skin / 255, hand.vertices.shape[1:]), np.ones(len(cameras))
        if outline is None:
            return
        limb, start = with_alpha(picture, outline.limb), hand.joints[0]
        self.arm.learn(limb, start[WRIST], self._forearms[0])
        self._colours = _vertex_colours(picture, K, hand, outline, skin)
        pixels = project(K, in_front(hand.joints, NEAREST))
        self._moves, strays = _similarities(pixels[0], pixels)
        reshaped = strays * hand.joints[:, MIDDLE_KNUCKLE, 2] / K[0, 0] > _RESHAPED
        self._modelled = (np.logical_or.accumulate(reshaped & hand.valid).cumsum() / _FADE).clip(max=1)
        wrist, further = project(K, in_front(start[WRIST] + np.outer([0, OVERLAP], self._forearms[0]), NEAREST))
        way = (further - wrist) / (np.square(further - wrist).sum() + 1e-9)
        along = (np.arange(self._size[1]) - wrist[0]) * way[0] + (np.arange(self._size[0]) - wrist[1])[:, None] * way[1]
        self._cutout = Sprite.cropped(limb * (1.5 - along).clip(0, 1).astype(np.float32)[..., None])

    def sprites(self, frame: int) -> Iterator[Sprite]:
        """The hand, and then the arm that lies over its wrist."""
        hand, share = self._hand, self._modelled[frame]
        if not hand.valid[frame] or hand.joints[frame, WRIST, 2] < NEAREST:
            return
        own = None
        if share < 1 and self._cutout:
            own = self._cutout.moved(self._moves[frame], self._size, hand.joints[frame, :, 2].min())
        modelled = self._rendered(frame) if share > 0 else None
        if mixed := Sprite.mixed(own, modelled, share):
            yield mixed
        if arm := self.arm.sprite(hand.joints[frame, WRIST], self._forearms[frame], self._size):
            yield arm

    def _rendered(self, frame: int) -> Sprite | None:
        """At twice the size, for smooth edges."""
        vertices = self._hand.vertices[frame]
        if not (window := Sprite.window(project(self._K, in_front(vertices, NEAREST)), self._size)):
            return None
        left, top, width, height = window
        K = np.array([[2, 0, 0.5 - 2 * left], [0, 2, 0.5 - 2 * top], [0, 0, 1]]) @ self._K
        drawn = render([Mesh(vertices, self._hand.faces, self._colours)], K, (2 * height, 2 * width), light=_LIGHT)
        pixels = np.dstack([drawn.colour, drawn.ids.astype(np.uint8) * 255])
        pixels = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA).astype(np.float32) / 255
        return Sprite(
            pixels, left, top, drawn.depth.reshape(height, 2, width, 2)[:, 0, :, 0].clip(max=vertices[:, 2].max())
        )


def _forearms(hand: Hand, cameras: Float[ndarray, "T 4 4"], outline: Outline | None) -> Float[ndarray, "T 3"]:
    """From each wrist toward its elbow. An arm that was seen keeps pointing at the same place of the body."""
    guessed = guessed_forearms(hand.joints, hand.side)
    if outline is None:
        return guessed
    anchor = transform_points(cameras[0], (hand.joints[0, WRIST] + _ANCHOR * outline.forearm)[None])
    anchored = unit(transform_points(invert(cameras), anchor)[:, 0] - hand.joints[:, WRIST])
    return unit(anchored + 0.5 * unit(guessed - guessed[0] + outline.forearm))


def _flattened(ways: Float[ndarray, "T 3"], rays: Float[ndarray, "T 3"]) -> Float[ndarray, "T 3"]:
    """The same in the picture, but not so straight at the camera that an arm would fill it."""
    toward = (ways * rays).sum(-1, keepdims=True)
    kept = toward.clip(-_STEEPEST, _STEEPEST)
    return kept * rays + np.sqrt(1 - kept**2) * unit(ways - toward * rays + 1e-9)


def _sampled(picture: Picture, K: Intrinsics, vertices: ndarray, outline: Outline) -> tuple[ndarray, ndarray]:
    """The colour under each vertex, and whether that is well inside the limb."""
    pixels = project(K, in_front(vertices, NEAREST)).round().astype(int)
    x, y = pixels.clip(0, np.array(picture.shape[1::-1]) - 1).T
    rim = np.ones((2 * int(0.003 * K[0, 0] / vertices[:, 2].mean()) + 1,) * 2, np.uint8)
    return picture[y, x].astype(float), (x == pixels[:, 0]) & (y == pixels[:, 1]) & (
        cv2.erode(outline.limb, rim)[y, x] > 0.9
    )


def _vertex_colours(picture: Picture, K: Intrinsics, hand: Hand, outline: Outline, skin: ndarray) -> ndarray:
    """The picture's, for those that face the camera and have about the skin's colour, and the skin's for the rest."""
    vertices = hand.vertices[0]
    colours, seen = _sampled(picture, K, vertices, outline)
    normals = np.zeros_like(vertices)
    np.add.at(normals, hand.faces, face_normals(vertices[hand.faces])[:, None])
    normals = unit(normals + 1e-12)
    shade = _LIGHT.ambient + (normals @ _LIGHT.lamps.T).clip(0).sum(-1, keepdims=True)
    trust = (seen * skin_likeness(colours, skin) * (-3 * (normals * unit(vertices)).sum(-1)).clip(0, 1))[:, None]
    return (trust * colours / shade + (1 - trust) * skin / 0.92) / 255


def _similarities(start: Float[ndarray, "n 2"], later: Float[ndarray, "T n 2"]) -> tuple[ndarray, ndarray]:
    """The turn, scale and shift that best take some pixels to each frame's, and how far they then miss on average."""
    before, after = start @ [1, 1j], later @ [1, 1j]
    centred = before - before.mean()
    factors = after @ centred.conj() / (np.square(np.abs(centred)).sum() + 1e-9)
    # The wrist must stay on its arm.
    shifts = after[:, WRIST] - factors * before[WRIST]
    columns = np.stack([factors, 1j * factors, shifts], -1)
    matrices = np.stack([columns.real, columns.imag, np.broadcast_to([0, 0, 1], columns.shape)], 1)
    return matrices, np.abs(factors[:, None] * before + shifts[:, None] - after).mean(-1)
