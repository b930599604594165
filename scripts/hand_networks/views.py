"""What the networks train on: square virtual cameras, with the hands that they see.

Tiles are close around one hand, or around none, for the reader. Frames are whole pictures, for the finder.
"""

from pathlib import Path

import cv2
import numpy as np
from renders import Limb, drawn, limb, moved, skin_colours

from handcast.geometry import look_at, project, rigid, unit
from handcast.hands.skeleton import BONE_STARTS
from handcast.media.raster import render
from handcast.simulation.room import ROOMS, random_light, room
from handcast.tracking.crops import MIDDLE, Crop, around

TILE, FRAME = 208, 240
# Metres on each side of a tile's centre, which leaves room to shift and scale the reader's crop.
TILE_RADIUS = 0.2
# What a view knows of each side. A hand that was not labelled may still be there.
UNKNOWN, ABSENT, ROUGH, LABELLED, EXACT = range(5)
LABEL = np.dtype([("joints", "f2", (2, 21, 3)), ("known", "u1", 2)])


def layout(size: int) -> np.dtype:
    fields = ("pixels", "u1", (size, size, 3)), ("joints", "f4", (2, 21, 3)), ("known", "u1", 2), ("reach", "f4")
    return np.dtype(list(fields))


def write_views(video: Path, focal: float, labels: np.ndarray, fingers: np.ndarray, renders: int, out: Path) -> None:
    """Real views of one clip, and rendered ones over its backgrounds. `labels` has a row for every other frame."""
    rng = np.random.default_rng(list(video.name.encode()))
    tiles, frames, backgrounds = [], [], []
    capture = cv2.VideoCapture(str(video))
    for joints, known in zip(labels["joints"].astype(float), labels["known"], strict=True):
        picture = capture.read()[1][..., ::-1].copy()
        capture.grab()
        blank_margins(video, picture)
        whole = Crop(np.eye(3), len(picture) / 2 / focal)
        K, middles = whole.intrinsics(len(picture)), MIDDLE @ joints[known >= ROUGH]
        if len(middles) and rng.random() < 0.35:
            picture = darkened(picture, K, joints[known >= ROUGH], rng)
        if len(middles):
            frames.append(
                _view(cv2.resize(picture, (FRAME, FRAME), interpolation=cv2.INTER_AREA), whole, joints, known)
            )
        for crop in (around(middle, TILE_RADIUS) for middle in middles):
            tiles.append(_view(crop.pixels(picture, K, TILE), crop, joints, known))
        # Anywhere, if both hands are accounted for; otherwise only where hands seldom are.
        x, y = whole.reach * rng.uniform([-0.9, -0.9], [0.9, 0.9 if len(middles) == 2 else -0.3])
        if rng.random() < 0.4:
            crop = around(unit(np.array([x, y, 1])) * rng.uniform(0.28, 0.9), TILE_RADIUS)
            tiles.append(_view(crop.pixels(picture, K, TILE), crop, joints, np.maximum(known, ABSENT)))
        top = min([0.45, *(0.5 + (m[1] - 0.13) / m[2] / 2 / whole.reach for m in middles)])
        if (side := int(top * len(picture)) - 16) > 90:
            left = rng.integers(len(picture) - side)
            backgrounds.append(picture[16 : 16 + side, left : left + side])
    for number in range(renders):
        behind = backgrounds[rng.integers(len(backgrounds))] if backgrounds and rng.random() < 0.85 else _room(rng)
        (frames if number % 7 == 0 else tiles).append(_rendered(fingers, behind, number % 7 == 0, rng))
    for name, rows, size in (("frames", frames, FRAME), ("tiles", tiles, TILE)):
        draft = out / f"{video.stem}.draft.npy"
        np.save(draft, np.array(rows, layout(size)))
        draft.rename(out / f"{video.stem}.{name}.npy")


def blank_margins(video: Path, picture: np.ndarray) -> None:
    """The long HOT3D clips have a bar there that is not part of the scene."""
    if "hot3d-long" in video.parts:
        picture[:16] = picture[464:] = 0


def darkened(picture: np.ndarray, K: np.ndarray, hands: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """With darker skin, of which the recordings have little. Skin is what lies near an arm and has its hand's colour."""
    logs, skin = np.log(cv2.blur(picture, (3, 3)) + np.float32(6)), np.zeros(picture.shape[:2], np.float32)
    for joints in hands:
        pixels, near = project(K, joints).round().astype(np.int32), np.zeros_like(skin)
        millimetre, arm = K[0, 0] / joints[0, 2] / 1000, unit(unit(pixels[0] - pixels[9] + 1e-3) + np.array([0, 0.4]))
        cv2.polylines(near, np.stack([pixels[BONE_STARTS], pixels[1:]], 1), False, 1, int(36 * millimetre) + 1)
        fan = pixels[0] + millimetre * np.array([[0, -45], [0, 45], [500, 260], [500, -260]]) @ [
            arm,
            arm[::-1] * [1, -1],
        ]
        cv2.fillConvexPoly(near, fan.astype(np.int32), 1)
        places = (pixels[0] + np.array([0.2, 0.5, 0.8])[:, None, None] * (pixels[[2, 5, 9, 13]] - pixels[0])).astype(
            int
        )
        places = places[((places >= 0) & (places < len(picture))).all(-1)]
        if len(places):
            change = logs - np.median(logs[places[:, 1], places[:, 0]], 0)
            red, green, blue = cv2.split(change)
            unlike = ((red - green) / 0.2) ** 2 + ((blue - green) / 0.17) ** 2 + (green / 1.1) ** 2
            skin = np.maximum(skin, cv2.blur(near, (5, 5)) * (1.6 * np.exp(-unlike)).clip(0, 1))
    return (picture * np.exp(skin[..., None] * -rng.uniform(0.4, 1.2) * rng.normal(1, 0.05, 3))).astype(np.uint8)


def _view(pixels: np.ndarray, crop: Crop, joints: np.ndarray, known: np.ndarray) -> tuple:
    return pixels, np.where(known[:, None, None] >= ROUGH, joints @ crop.R_camera_crop, 1), known, crop.reach


def _rendered(fingers: np.ndarray, behind: np.ndarray, whole: bool, rng: np.random.Generator) -> tuple:
    size, colours, first = FRAME if whole else TILE, skin_colours(rng), rng.integers(2)
    behind = cv2.resize(np.rot90(behind, rng.integers(4)), (size, size))
    sides = [first, 1 - first][: rng.choice(3, p=[0.15, 0.35, 0.5] if whole else [0.06, 0.64, 0.3])]
    limbs = [limb(side, rng.choice(fingers).astype(np.float32), colours, behind, rng) for side in sides]
    if len(limbs) == 2 and (not whole or rng.random() < 0.3):  # Hands that work together.
        beside = unit(rng.normal([1 - 2 * first, 0, 0], 0.5)) * rng.uniform(0.07, 0.18)
        T = rigid(np.eye(3), MIDDLE @ (limbs[0].joints - limbs[1].joints) + beside)
        limbs[1] = Limb(limbs[1].joints + T[:3, 3], [moved(mesh, T) for mesh in limbs[1].meshes])
    joints, known = np.zeros((2, 21, 3)), np.full(2, ABSENT)
    for side, own in zip(sides, limbs, strict=True):
        joints[side], known[side] = own.joints, EXACT
    crop = (
        around(MIDDLE @ joints[first], TILE_RADIUS) if limbs and not whole else Crop(np.eye(3), rng.uniform(0.7, 1.3))
    )
    pixels = drawn(limbs, crop.intrinsics(size), crop.R_camera_crop, behind, rng) if limbs else behind
    return _view(pixels, crop, joints, known)


def _room(rng: np.random.Generator) -> np.ndarray:
    T_world_camera = look_at(np.array([0, 0, 0.4]), rng.uniform([-0.5, 0.2, 0], [0.5, 1, 0.3]), np.array([0, 0, 1.0]))
    K, meshes = Crop(np.eye(3), rng.uniform(0.3, 1)).intrinsics(TILE), room(int(rng.integers(ROOMS))).meshes
    return render(meshes, K, (TILE, TILE), np.linalg.inv(T_world_camera), random_light(rng)).colour
