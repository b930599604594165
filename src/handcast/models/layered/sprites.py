"""Small pictures with an opacity and a depth, and laying them over each other."""

from collections.abc import Iterable
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float
from numpy import ndarray

from handcast.media.images import Picture

# From 0 to 1. Colours are multiplied by their opacity, which is the last channel.
Pixels = Float[ndarray, "height width 4"]


class Sprite(NamedTuple):
    pixels: Pixels
    # Its corner in the whole picture.
    left: int
    top: int
    # Metres: one for all of it, or one for each pixel.
    depth: Float[ndarray, "height width"] | float = 0.0

    @staticmethod
    def window(points: Float[ndarray, "n 2"], size: tuple[int, ...]) -> tuple[int, int, int, int] | None:
        """The corner, width and height of the part of a picture that holds some points, if any does."""
        (left, top), (right, bottom) = (
            np.clip([points.min(0) - 1, points.max(0) + 2], 0, size[::-1]).astype(int).tolist()
        )
        return (left, top, right - left, bottom - top) if right > left and bottom > top else None

    @staticmethod
    def cropped(pixels: Pixels) -> "Sprite | None":
        left, top, width, height = cv2.boundingRect((pixels[..., 3] > 0).astype(np.uint8))
        return Sprite(pixels[top : top + height, left : left + width].copy(), left, top) if width else None

    @staticmethod
    def mixed(first: "Sprite | None", second: "Sprite | None", share: float) -> "Sprite | None":
        """With that share of the second."""
        if first is None or second is None:
            return first or second
        left, top = min(first.left, second.left), min(first.top, second.top)
        bottom, right = (max(sprite.place[axis].stop for sprite in (first, second)) for axis in (0, 1))
        pixels = np.zeros((bottom - top, right - left, 4), np.float32)
        for sprite, weight in ((first, 1 - share), (second, share)):
            pixels[sprite._replace(left=sprite.left - left, top=sprite.top - top).place] += weight * sprite.pixels
        return Sprite(pixels, left, top, first.depth)

    @property
    def place(self) -> tuple[slice, slice]:
        height, width = self.pixels.shape[:2]
        return slice(self.top, self.top + height), slice(self.left, self.left + width)

    def moved(self, matrix: Float[ndarray, "3 3"], size: tuple[int, ...], depth: float) -> "Sprite | None":
        """Given where the whole picture's pixels go."""
        return warped(self.pixels, matrix @ [[1, 0, self.left], [0, 1, self.top], [0, 0, 1]], size, depth)


def with_alpha(picture: Picture, alpha: Float[ndarray, "height width"]) -> Pixels:
    return cv2.cvtColor(picture, cv2.COLOR_RGB2RGBA) * (alpha.astype(np.float32) / 255)[..., None]


def warped(pixels: Pixels, matrix: Float[ndarray, "3 3"], size: tuple[int, ...], depth: float) -> Sprite | None:
    """By a homography that keeps all of them in front of the camera."""
    height, width = pixels.shape[:2]
    corners = np.array([[0, 0, 1], [width, 0, 1], [0, height, 1], [width, height, 1]]) @ matrix.T
    if corners[:, 2].min() <= 0 or not (window := Sprite.window(corners[:, :2] / corners[:, 2:], size)):
        return None
    left, top, *extent = window
    return Sprite(
        cv2.warpPerspective(pixels, [[1, 0, -left], [0, 1, -top], [0, 0, 1]] @ matrix, extent), left, top, depth
    )


def laid_over(sprites: Iterable[Sprite], size: tuple[int, ...], thing: Sprite | None, is_drawn: bool) -> Pixels:
    """The sprites in their order. The thing goes over those of their pixels that are further off, and under the rest.

    Unless it `is_drawn`, it is still a part of the scene, and only hides what is behind it.
    """
    whole, depths = np.zeros((*size, 4), np.float32), np.full(size, np.inf, np.float32)
    for sprite in sprites:
        alpha = sprite.pixels[..., 3]
        whole[sprite.place] = sprite.pixels + cv2.merge([1 - alpha] * 4) * whole[sprite.place]
        if thing:
            depths[sprite.place] = np.where(alpha > 0.05, sprite.depth, depths[sprite.place])
    if thing:
        limbs = whole[thing.place]
        # Fingers are round, and go behind it gradually.
        behind = ((depths[thing.place] - thing.depth) / 0.01 + 0.5).clip(0, 1)[..., None]
        under, over = limbs + (1 - limbs[..., 3:]) * thing.pixels, thing.pixels + (1 - thing.pixels[..., 3:]) * limbs
        under, over = (under, over) if is_drawn else (limbs, (1 - thing.pixels[..., 3:]) * limbs)
        whole[thing.place] = under + behind * (over - under)
    return whole
