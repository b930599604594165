"""Which pixels of a picture are the wearer's hands and arms, and which way each forearm runs."""

from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Float
from numpy import ndarray
from scipy.spatial.transform import Rotation

from handcast.geometry import project, resize_intrinsics, unit
from handcast.geometry.cameras import Intrinsics, in_front
from handcast.hands.skeleton import BONE_STARTS, JOINTS, KNUCKLES, MIDDLE_KNUCKLE, WRIST, guessed_forearms
from handcast.media.images import Picture, fit_within, resize

Mask = Bool[ndarray, "height width"]
# The longest side at which limbs are outlined, in pixels.
_SIDE = 256
# Radians by which a forearm may run otherwise than it is guessed to, and their spread.
_TURNS, _TURN_SPREAD = np.radians(np.arange(-48, 49, 6)), np.radians(35)
# Metres from the wrist, at which an arm is drawn.
_ALONG = np.linspace(0, 0.45, 10)
NEAREST = 0.05


class Outline(NamedTuple):
    # Soft, at the picture's size: the limb, and all that may be a part of it.
    limb: Float[ndarray, "height width"]
    extent: Float[ndarray, "height width"]
    # From the wrist toward the elbow, in the camera.
    forearm: Float[ndarray, "3"]


def outlines_of(picture: Picture, K: Intrinsics, hands: dict[int, Float[ndarray, "21 3"]]) -> dict[int, Outline]:
    """For those of these hands that are in the picture, by GrabCut (Rother et al., 2004) from their skeletons."""
    small = resize(picture, fit_within(picture.shape[:2], _SIDE))
    sketch = _Sketch(resize_intrinsics(K, picture.shape[:2], small.shape[:2]), small.shape[:2])
    hands = {side: hand for side, hand in hands.items() if hand[:, 2].min() > NEAREST and sketch.hand(hand, 0.01).any()}
    if not hands:
        return {}
    guesses = {side: _turned(hand, guessed_forearms(hand, side)) for side, hand in hands.items()}
    possible = [sketch.arm(hands[side], way, 0.03) for side in hands for way in guesses[side]]
    oddness = _oddness(small, np.any([*possible, *(sketch.hand(hand, 0.03) for hand in hands.values())], 0))
    forearms = {side: _likeliest(sketch, hand, guesses[side], oddness) for side, hand in hands.items()}

    def limb(side: int, fingers: float, arm: float) -> Mask:
        return sketch.hand(hands[side], fingers) | sketch.arm(hands[side], forearms[side], arm)

    labels = np.full(sketch.size, cv2.GC_BGD, np.uint8)
    for label, radii in ((cv2.GC_PR_BGD, (0.035, 0.085)), (cv2.GC_PR_FGD, (0.006, 0.025))):
        labels[np.any([limb(side, *radii) for side in hands], 0)] = label
    cores = {side: sketch.core(hand, forearms[side]) for side, hand in hands.items()}
    bones = np.any([sketch.hand(hand, 0.002) for hand in hands.values()], 0) & (oddness > 0.5)
    labels[np.any(list(cores.values()), 0) | bones] = cv2.GC_FGD
    # What a hand holds is as unlike the scene as the hand is, so around the fingers only skin counts.
    fingers = np.any([sketch.fingers(hand, 0.04) for hand in hands.values()], 0)
    fingers &= ~np.any([sketch.cuff(hand, forearms[side]) for side, hand in hands.items()], 0)
    found = _cut(small, labels) & (~fingers | _skin_like(small, bones))

    gaps = np.stack(
        [cv2.distanceTransform((~limb(side, 0.006, 0.02)).astype(np.uint8), cv2.DIST_L2, 3) for side in hands]
    )
    outlines = {}
    for number, (side, hand) in enumerate(hands.items()):
        own = _joined(found & (gaps.argmin(0) == number), limb(side, 0.002, 0.005))
        masks = (_enlarged(mask, picture.shape[:2]) for mask in (own, own | sketch.hand(hand, 0.01)))
        outlines[side] = Outline(next(masks), next(masks), _centred(sketch, hand, forearms[side], own))
    return outlines


class _Sketch:
    """Draws limbs as thick lines. Radii are in metres."""

    def __init__(self, K: Intrinsics, size: tuple[int, ...]) -> None:
        self.K, self.size = K, size

    def hand(self, joints: Float[ndarray, "21 3"], radius: float) -> Mask:
        starts, ends = [*BONE_STARTS, *KNUCKLES[:-1]], [*range(1, JOINTS), *KNUCKLES[1:]]
        return self._lines(joints[starts], joints[ends], radius)

    def arm(self, joints: Float[ndarray, "21 3"], way: Float[ndarray, "3"], radius: float) -> Mask:
        points = joints[WRIST] + _ALONG[:, None] * way
        return self._lines(points[:-1], points[1:], radius)

    def fingers(self, joints: Float[ndarray, "21 3"], radius: float) -> Mask:
        """Their outer two bones."""
        chains = joints[1:].reshape(5, 4, 3)
        return self._lines(chains[:, 1:3].reshape(-1, 3), chains[:, 2:].reshape(-1, 3), radius)

    def cuff(self, joints: Float[ndarray, "21 3"], way: Float[ndarray, "3"]) -> Mask:
        """Where a sleeve may end."""
        return self._lines(joints[[WRIST]], joints[[WRIST]] - 0.04 * way, 0.05)

    def core(self, joints: Float[ndarray, "21 3"], way: Float[ndarray, "3"]) -> Mask:
        """What is surely the limb, even if the joints are a little off."""
        ends = np.stack([(joints[WRIST] + joints[MIDDLE_KNUCKLE]) / 2, joints[WRIST] + 0.14 * way])
        return self._lines(joints[[WRIST, WRIST]], ends, 0.003)

    def _lines(self, starts: Float[ndarray, "n 3"], ends: Float[ndarray, "n 3"], radius: float) -> Mask:
        mask, depths = np.zeros(self.size, np.uint8), (starts[:, 2] + ends[:, 2]) / 2
        pixels = (project(self.K, in_front(x, NEAREST)).clip(-4000, 4000).round().astype(int) for x in (starts, ends))
        for start, end, depth in zip(*(x.tolist() for x in (*pixels, depths)), strict=True):
            if depth > NEAREST:
                cv2.line(mask, start, end, 1, int(np.clip(round(2 * radius * self.K[0, 0] / depth), 1, 1000)))
        return mask > 0


def _turned(joints: Float[ndarray, "21 3"], way: Float[ndarray, "3"]) -> Float[ndarray, "turns 3"]:
    """About the line of sight to the wrist."""
    return Rotation.from_rotvec(_TURNS[:, None] * unit(joints[WRIST])).apply(way)


def _oddness(picture: Picture, limbs: Mask) -> Float[ndarray, "height width"]:
    """From 0 to 1: how rare each pixel's colour is in the scene around where the limbs may be."""
    around = cv2.dilate(limbs.astype(np.uint8), np.ones((_SIDE // 6,) * 2, np.uint8)).astype(bool) & ~limbs
    lightness, a, b = np.moveaxis(cv2.cvtColor(picture, cv2.COLOR_RGB2LAB).astype(int), -1, 0)
    bins = (lightness // 16 * 64 + a // 4) * 64 + b // 4
    counts = np.bincount(bins[around], minlength=16 * 64 * 64)
    return 1 / (1 + counts[bins] / (0.002 * around.sum() + 1))


def _likeliest(sketch: _Sketch, joints: ndarray, ways: Float[ndarray, "turns 3"], oddness: ndarray) -> ndarray:
    """The way along which the picture is least like the scene. An arm that is hardly seen keeps its guess."""
    bands = [oddness[sketch.arm(joints, way, 0.035)] for way in ways]
    scores = np.array([(band.sum() + 15) / (len(band) + 30) for band in bands])
    return ways[(scores - 0.04 * (_TURNS / _TURN_SPREAD) ** 2).argmax()]


def _centred(sketch: _Sketch, joints: ndarray, way: Float[ndarray, "3"], limb: Mask) -> ndarray:
    """The way nearby that covers the most of a limb, and the least of anything else."""
    ways, gains = _turned(joints, way), np.where(limb, 1, -1)
    scores = np.array([gains[sketch.arm(joints, turned, 0.045)].sum() for turned in ways])
    return ways[(scores - 0.002 * gains.size * (_TURNS / _TURN_SPREAD) ** 2).argmax()]


def _cut(picture: Picture, labels: ndarray) -> Mask:
    # Only the surroundings of the limbs, which is quicker and tells their colours from the nearest scene.
    left, top, width, height = cv2.boundingRect((labels != cv2.GC_BGD).astype(np.uint8))
    window = np.s_[max(0, top - 8) : top + height + 8, max(0, left - 8) : left + width + 8]
    part, is_limb = np.ascontiguousarray(labels[window]), labels[window] & cv2.GC_FGD
    if min(is_limb.sum(), (1 - is_limb).sum()) >= 25:
        cv2.setRNGSeed(0)
        colours = np.zeros((1, 65)), np.zeros((1, 65))
        cv2.grabCut(np.ascontiguousarray(picture[window]), part, (0, 0, 0, 0), *colours, 3, cv2.GC_INIT_WITH_MASK)
        labels[window] = part
    return labels & cv2.GC_FGD > 0


def likely_skin(colours: Float[ndarray, "n 3"]) -> Float[ndarray, "m 3"]:
    """Of colours on a hand, the warm ones, unless they are so few that it must be in a glove or in grey footage."""
    red, green, blue = colours.T + 10.0
    warm = (red > 1.08 * green) & (red > 1.25 * blue)
    return colours[warm] if warm.sum() > 0.15 * len(colours) else colours


def skin_likeness(colours: Float[ndarray, "*n 3"], skin: Float[ndarray, "3"]) -> Float[ndarray, " *n"]:
    """From 0 to 1, and mostly by hue."""
    ratios = np.log((colours + 10) / (skin + 10))
    return np.exp(-np.square(ratios.mean(-1) / 0.5) - np.square(ratios.std(-1) / 0.12))


def _skin_like(picture: Picture, bones: Mask) -> Mask:
    """Mostly by hue, since a hand is half in shadow."""
    if bones.sum() < 8:
        return np.ones_like(bones)
    logs = np.log(picture + np.float32(10)) - np.log(np.median(likely_skin(picture[bones]), 0) + 10)
    gaps = np.sqrt(np.square(np.diff(logs, axis=-1)).sum(-1) + np.square(logs.mean(-1) / 6))
    alike = (gaps < 0.15 + 2 * np.quantile(gaps[bones], 0.3)).astype(np.uint8)
    return cv2.morphologyEx(alike, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8)) > 0


def _joined(mask: Mask, skeleton: Mask) -> Mask:
    """The pieces that touch the skeleton."""
    _, pieces = cv2.connectedComponents(mask.astype(np.uint8))
    return mask & np.isin(pieces, pieces[skeleton])


def _enlarged(mask: Mask, size: tuple[int, ...]) -> Float[ndarray, "height width"]:
    """With smooth edges, that are about as sharp as a camera's."""
    growth = size[0] / len(mask)
    soft = cv2.resize(cv2.GaussianBlur(mask.astype(np.float32), (0, 0), 0.7), size[::-1])
    return (max(1, 0.6 * growth) * (soft - 0.5) + 0.5).clip(0, 1)
