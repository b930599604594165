"""Metrics of generated pictures. Pictures are uint8 RGB, and boxes are left, top, right and bottom, in pixels."""

from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import Float, UInt8
from numpy import ndarray

from handcast.errors import HandcastError
from handcast.files import PathLike, require_file
from handcast.geometry.boxes import box_iou

Pictures = UInt8[ndarray, "T height width 3"]
Network = Callable[..., ndarray]


def psnr(made: Pictures, true: Pictures) -> float:
    """The mean over frames, in decibels. A frame counts as no better than rounding to 8 bits would leave it."""
    squares = np.array([cv2.norm(a, b, cv2.NORM_L2SQR) / a.size for a, b in zip(made, true, strict=True)])
    return float(np.mean(10 * np.log10(255**2 / squares.clip(1 / 12))))


def ssim(made: Pictures, true: Pictures) -> float:
    """Wang et al. (2004): an 11×11 Gaussian window of spread 1.5, averaged over colours and frames."""

    def local(values: ndarray) -> ndarray:
        return cv2.GaussianBlur(values, (11, 11), 1.5)[5:-5, 5:-5]

    scores, c1, c2 = [], (0.01 * 255) ** 2, (0.03 * 255) ** 2
    for x, y in zip(made.astype(np.float32), true.astype(np.float32), strict=True):
        mx, my = local(x), local(y)
        variances, covariance = local(x * x + y * y) - mx * mx - my * my, local(x * y) - mx * my
        scores.append(((2 * mx * my + c1) * (2 * covariance + c2) / (mx * mx + my * my + c1) / (variances + c2)).mean())
    return float(np.mean(scores))


def sharpness(made: UInt8[ndarray, "height width 3"], true: UInt8[ndarray, "height width 3"]) -> float:
    """The spread of the Laplacian in grey, as a share of the true picture's. NaN if that is blank."""
    own, wanted = (cv2.Laplacian(cv2.cvtColor(x, cv2.COLOR_RGB2GRAY), cv2.CV_32F).std() for x in (made, true))
    return float(own / wanted) if wanted else np.nan


def hand_iou(found: Float[ndarray, "T n 4"], true: Float[ndarray, "T 2 4"]) -> float:
    """HandWorld's Eq. 7, over the true hands in view. NaN marks no box, and a hand that was missed counts as 0."""
    best = np.nan_to_num(box_iou(found[:, None], true[:, :, None])).max(-1)
    shown = ~np.isnan(true[..., 0])
    return float(best[shown].mean()) if shown.any() else np.nan


def hand_region(picture: ndarray, boxes: Float[ndarray, "2 4"]) -> ndarray:
    """The crop of Eq. 6: around the hands, grown by half on every side to take in what they hold."""
    low, high = np.nanmin(boxes[:, :2], 0), np.nanmax(boxes[:, 2:], 0)
    margin = np.nanmax(boxes[:, 2:] - boxes[:, :2]) / 2 + 1
    (left, top), (right, bottom) = (low - margin).clip(0).astype(int), np.ceil(high + margin).astype(int)
    return picture[top:bottom, left:right]


def cosine(a: Float[ndarray, "n width"], b: Float[ndarray, "n width"]) -> Float[ndarray, " n"]:
    return (a * b).sum(-1) / (np.linalg.norm(a, axis=-1) * np.linalg.norm(b, axis=-1)).clip(1e-12)


def frechet(a: Float[ndarray, "n width"], b: Float[ndarray, "m width"]) -> float:
    """The squared Fréchet distance between Gaussians fitted to two sets of features."""
    if min(len(a), len(b)) < 2:
        return np.nan
    # With covariances RᵀR, the trace of the root of their product is the nuclear norm of R₁R₂ᵀ.
    ra, rb = (np.linalg.qr((x - x.mean(0, float)) / np.sqrt(len(x) - 1)).R for x in (a, b))
    spread = np.square(ra).sum() + np.square(rb).sum() - 2 * np.linalg.norm(ra @ rb.T, "nuc")
    return float(np.square(a.mean(0, float) - b.mean(0, float)).sum() + spread)


def supplied_network(network: Network | PathLike) -> Network:
    """A function of arrays as it is, or the first output of an ONNX file."""
    if callable(network):
        return network
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    path = require_file(Path(network))

    def fault(error: Exception) -> HandcastError:
        return HandcastError(f"{path} did not run ({error}); give an ONNX file of the inputs in docs/evaluation.md")

    try:
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors share no narrower base.
        raise fault(error) from error

    def run(*arrays: ndarray) -> ndarray:
        try:
            return session.run(None, {i.name: x for i, x in zip(session.get_inputs(), arrays, strict=True)})[0]
        except Exception as error:
            raise fault(error) from error

    return run
