"""How much of a box has the colour that a name asks for. Detectors often take a red cup for a blue one."""

import cv2
import numpy as np
from jaxtyping import Float
from numpy import ndarray

from handcast.media.images import Picture, resize

# In degrees, from and to.
_HUES = {
    "red": (-15, 12),
    "orange": (12, 38),
    "brown": (5, 40),
    "yellow": (38, 70),
    "green": (70, 170),
    "blue": (180, 250),
    "purple": (250, 305),
    "pink": (305, 350),
}
# Brightness, from and to.
_SHADES = {"black": (0, 0.25), "grey": (0.25, 0.7), "gray": (0.25, 0.7), "white": (0.5, 1)}
COLOURS = (*_HUES, *_SHADES)


def colour_share(picture: Picture, box: Float[ndarray, "4"], words: str) -> float | None:
    """Of the middle of the box. None if the words start with no colour: "the orange" and "can of red beans" do not."""
    *before, _ = words.partition(" of ")[0].split()
    if not (named := [word for word in before if word in COLOURS]):
        return None
    inset = 0.2 * (box[2:] - box[:2])
    (left, top), (right, bottom) = (box[:2] + inset).astype(int), np.ceil(box[2:] - inset).astype(int)
    patch = resize(picture[top : bottom + 1, left : right + 1], (16, 16))
    hue, saturation, value = cv2.cvtColor(patch.astype(np.float32) / 255, cv2.COLOR_RGB2HSV).reshape(-1, 3).T
    coloured = (saturation > 0.3) & (value > 0.2)

    def has(colour: str) -> ndarray:
        low, high = (_HUES | _SHADES)[colour]
        if colour in _HUES:
            return coloured & ((hue - low) % 360 <= high - low)
        return ~coloured & (low <= value) & (value <= high)

    return float(np.any([has(colour) for colour in named], 0).mean())
