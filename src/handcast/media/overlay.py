"""Hands, paths and captions drawn over a picture."""

import cv2
import numpy as np
from jaxtyping import Bool, Float
from numpy import ndarray

from handcast.geometry import look_at, project
from handcast.geometry.cameras import BLANK_SIZE, Intrinsics, Size, centred_size
from handcast.media.images import Picture
from handcast.media.raster import NEAR, Mesh, Rendering, render

HAND_COLOURS = np.array([[0.4, 0.8, 1.0], [0.8, 0.4, 1.0]])
CONTACT_COLOUR = np.array([1.0, 0.35, 0.1])
DESTINATION_COLOUR = np.array([0.3, 0.9, 0.45])
THING_COLOUR = np.array([1.0, 0.85, 0.4])


def draw_hands(
    picture: Picture,
    K: Intrinsics,
    vertices: Float[ndarray, "2 V 3"],
    faces: ndarray,
    valid: Bool[ndarray, "2"],
    contacts: Float[ndarray, "2 V"] | None = None,
    pale: bool = False,
) -> Rendering:
    """A copy of the picture with shaded hands, given in the camera's frame. Contacts show in orange."""
    colours = (0.35 * HAND_COLOURS + 0.65 if pale else HAND_COLOURS)[:, None]
    if contacts is not None:
        colours = colours + contacts[..., None] * (CONTACT_COLOUR - colours)
    meshes = [Mesh(vertices[side], faces[side], colours[side], side + 1) for side in np.flatnonzero(valid).tolist()]
    return render(meshes, K, picture.shape[:2], background=picture)


def draw_path(picture: Picture, K: Intrinsics, points: Float[ndarray, "n 3"], colour: ndarray, width: int) -> None:
    """Draw a line through points in the camera's frame, leaving out those behind it."""
    pixels = project(K, points[points[:, 2] > NEAR]).clip(-1e5, 1e5).round().astype(np.int32)
    cv2.polylines(picture, [pixels], False, (255 * colour).tolist(), width, cv2.LINE_AA)


def draw_marker(picture: Picture, K: Intrinsics, point: Float[ndarray, "3"], colour: ndarray) -> None:
    if point[2] > NEAR:
        centre = project(K, point).clip(-1e5, 1e5).round().astype(int).tolist()
        cv2.circle(picture, centre, max(3, len(picture) // 70), (255 * colour).tolist(), 2, cv2.LINE_AA)


def draw_box(picture: Picture, K: Intrinsics, corners: Float[ndarray, "4 3"], colour: ndarray, label: str) -> None:
    """Draw a frame through corners in the camera's frame, with a label over the first."""
    if corners[:, 2].min() > NEAR:
        draw_path(picture, K, corners[[0, 1, 2, 3, 0]], colour, 2)
        draw_caption(picture, label[-40:], project(K, corners[0]))


def draw_caption(picture: Picture, text: str, over: Float[ndarray, "2"] | tuple[float, float] = (0, 0)) -> None:
    """Write a short ASCII caption on a dark strip, over a pixel and within the picture."""
    scale = max(0.35, max(picture.shape[:2]) / 1500)
    (width, height), _ = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, scale, 1)
    strip = np.array([width, height]) + 14
    x, y = np.minimum(np.subtract(over, [0, strip[1]]), picture.shape[1::-1] - strip).clip(0).astype(int).tolist()
    picture[y : y + strip[1], x : x + strip[0]] //= 3
    cv2.putText(picture, text, (x + 7, y + height + 5), cv2.FONT_HERSHEY_SIMPLEX, scale, (255,) * 3, 1, cv2.LINE_AA)


def facing(joints: Float[ndarray, "*n 3"], camera: Float[ndarray, "4 4"]) -> Float[ndarray, "4 4"]:
    """That camera, stepped back to have all of these points in view."""
    points = joints.reshape(-1, 3)
    centre = (points.min(0) + points.max(0)) / 2
    distance = max(0.45, 2.8 * np.linalg.norm(points - centre, axis=-1).max())
    return look_at(centre - distance * camera[:3, 2], centre, -camera[:3, 1])


def canvas_size(K: Intrinsics | None, size: Size | None) -> Size:
    """Of the pictures or, where there are none, of what the camera would give."""
    return size or (BLANK_SIZE if K is None else (max(centred_size(K)[0], 16), max(centred_size(K)[1], 16)))


def backdrop(size: Size) -> Picture:
    """What stands in for a missing picture."""
    shade = np.linspace(0.45, 1, size[0])[:, None, None] * [70, 74, 84]
    return np.repeat(shade.astype(np.uint8), size[1], axis=1)
