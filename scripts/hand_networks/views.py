"""What the finder trains on: square pictures, real and rendered, with the hands in them."""

from pathlib import Path

import cv2
import numpy as np
from renders import Limb, drawn, limb, moved, skin_colours

from handcast.geometry import look_at, project, rigid, unit
from handcast.hands.skeleton import BONE_STARTS
from handcast.media.images import resize
from handcast.media.raster import render
from handcast.media.video import VideoFile
from handcast.simulation.room import ROOMS, random_light, room
from handcast.tracking.crops import MIDDLE, Crop

_SIDE = 240
# Rendered pictures for each clip.
_RENDERS = 6
# What is known of each side. A hand that was not labelled may still be there.
UNKNOWN, ABSENT, LABELLED = range(3)
_HANDS = [("joints", "f4", (2, 21, 3)), ("known", "u1", 2)]
LABEL = np.dtype(_HANDS, align=True)
_VIEW = np.dtype([("pixels", "u1", (_SIDE, _SIDE, 3)), *_HANDS, ("reach", "f4")], align=True)


def views_of(video: Path, focal: float, labels: np.ndarray, fingers: np.ndarray) -> np.ndarray:
    """A clip's labelled frames, and renders over its backgrounds. `labels` has a row for every other frame."""
    rng, views, backgrounds = np.random.default_rng(list(video.name.encode())), [], []
    for picture, (joints, known) in zip(VideoFile.open(video)[::2].frames(), labels, strict=False):
        if not len(hands := joints[known == LABELLED]):
            continue
        reach = len(picture) / 2 / focal
        small = resize(without_margins(video, picture), (_SIDE, _SIDE))
        if rng.random() < 0.35:
            small = _darkened(small, Crop(np.eye(3), reach).intrinsics(_SIDE), hands, rng)
        views.append((small, np.where(known[:, None, None] == LABELLED, joints, 1), known, reach))
        if len(hands) == 2 and hands[..., 1].min() > 0:
            left = rng.integers(130)
            backgrounds.append(small[8:118, left : left + 110])
    for _ in range(_RENDERS):
        behind = backgrounds[rng.integers(len(backgrounds))] if backgrounds and rng.random() < 0.85 else _room(rng)
        views.append(_rendered(fingers, behind, rng))
    return np.array(views, _VIEW)


def without_margins(video: Path, picture: np.ndarray) -> np.ndarray:
    """The long HOT3D clips have a bar there that is not part of the scene."""
    return np.pad(picture[16:464], ((16, 16), (0, 0), (0, 0))) if "hot3d-long" in video.parts else picture


def _darkened(picture: np.ndarray, K: np.ndarray, hands: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """With darker skin, which the recordings lack. Skin is what lies near an arm and has its hand's colour."""
    logs, skin = np.log(cv2.blur(picture, (3, 3)) + np.float32(6)), np.zeros(picture.shape[:2], np.float32)
    for joints in hands:
        pixels, near = project(K, joints).round().astype(np.int32), np.zeros_like(skin)
        millimetre, arm = K[0, 0] / joints[0, 2] / 1000, unit(unit(pixels[0] - pixels[9] + 1e-3) + np.array([0, 0.4]))
        cv2.polylines(near, np.stack([pixels[BONE_STARTS], pixels[1:]], 1), False, 1, int(36 * millimetre) + 1)
        axes = millimetre * np.array([arm, arm[::-1] * [1, -1]])
        forearm = pixels[0] + np.array([[0, -45], [0, 45], [500, 260], [500, -260]]) @ axes
        cv2.fillConvexPoly(near, forearm.astype(np.int32), 1)
        palm = np.array([0.2, 0.5, 0.8])[:, None, None] * (pixels[[2, 5, 9, 13]] - pixels[0])
        places = (pixels[0] + palm).astype(int)
        places = places[((places >= 0) & (places < len(picture))).all(-1)]
        if len(places):
            change = logs - np.median(logs[places[:, 1], places[:, 0]], 0)
            red, green, blue = cv2.split(change)
            unlike = ((red - green) / 0.2) ** 2 + ((blue - green) / 0.17) ** 2 + (green / 1.1) ** 2
            skin = np.maximum(skin, cv2.blur(near, (5, 5)) * (1.6 * np.exp(-unlike)).clip(0, 1))
    return (picture * np.exp(skin[..., None] * -rng.uniform(0.4, 1.2) * rng.normal(1, 0.05, 3))).astype(np.uint8)


def _rendered(fingers: np.ndarray, behind: np.ndarray, rng: np.random.Generator) -> tuple:
    colours, first, reach = skin_colours(rng), rng.integers(2), rng.uniform(0.7, 1.3)
    behind = cv2.resize(np.rot90(behind, rng.integers(4)), (_SIDE, _SIDE))
    sides = [first, 1 - first][: rng.choice(3, p=[0.15, 0.35, 0.5])]
    limbs = [limb(side, rng.choice(fingers).astype(np.float32), colours, behind, rng) for side in sides]
    if len(limbs) == 2 and rng.random() < 0.3:  # Hands that work together.
        beside = unit(rng.normal([1 - 2 * first, 0, 0], 0.5)) * rng.uniform(0.07, 0.18)
        T = rigid(np.eye(3), MIDDLE @ (limbs[0].joints - limbs[1].joints) + beside)
        limbs[1] = Limb(limbs[1].joints + T[:3, 3], [moved(mesh, T) for mesh in limbs[1].meshes])
    joints, known = np.ones((2, 21, 3)), np.full(2, ABSENT)
    for side, own in zip(sides, limbs, strict=True):
        joints[side], known[side] = own.joints, LABELLED
    K = Crop(np.eye(3), reach).intrinsics(_SIDE)
    return drawn(limbs, K, np.eye(3), behind, rng) if limbs else behind, joints, known, reach


def _room(rng: np.random.Generator) -> np.ndarray:
    T_world_camera = look_at(np.array([0, 0, 0.4]), rng.uniform([-0.5, 0.2, 0], [0.5, 1, 0.3]), np.array([0, 0, 1.0]))
    K, meshes = Crop(np.eye(3), rng.uniform(0.3, 1)).intrinsics(_SIDE), room(int(rng.integers(ROOMS))).meshes
    return render(meshes, K, (_SIDE, _SIDE), np.linalg.inv(T_world_camera), random_light(rng)).colour
