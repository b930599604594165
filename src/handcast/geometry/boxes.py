"""Boxes in a picture, as left, top, right and bottom."""

import numpy as np
from jaxtyping import Float
from numpy import ndarray


def box_iou(a: Float[ndarray, "*#batch 4"], b: Float[ndarray, "*#batch 4"]) -> Float[ndarray, "*batch"]:
    overlap = (np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])).clip(0).prod(-1)
    areas = [(box[..., 2:] - box[..., :2]).clip(0).prod(-1) for box in (a, b)]
    return overlap / (areas[0] + areas[1] - overlap + 1e-9)
