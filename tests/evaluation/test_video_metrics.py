import numpy as np
import onnx
import pytest
from factories import seeds
from hypothesis import given
from scipy.linalg import sqrtm
from scipy.ndimage import gaussian_filter

import handcast
from handcast import HandcastError
from handcast.evaluation import video_metrics as metrics

PICTURES = np.random.default_rng(0).integers(20, 200, (3, 24, 32, 3), np.uint8)


def test_psnr_and_ssim_match_their_definitions():
    assert metrics.psnr(PICTURES + 5, PICTURES) == pytest.approx(20 * np.log10(255 / 5))
    assert np.isfinite(metrics.psnr(PICTURES, PICTURES)) and metrics.ssim(PICTURES, PICTURES) == pytest.approx(1)
    x, y = PICTURES.astype(float), (PICTURES // 2 + PICTURES[::-1] // 3).astype(float)

    def mean(values):
        return gaussian_filter(values, 1.5, radius=5, axes=(1, 2))[:, 5:-5, 5:-5]

    mx, my = mean(x), mean(y)
    luminance = (2 * mx * my + 6.5025) / (mx**2 + my**2 + 6.5025)
    structure = (2 * (mean(x * y) - mx * my) + 58.5225) / (mean(x * x) - mx**2 + mean(y * y) - my**2 + 58.5225)
    assert metrics.ssim(y.astype(np.uint8), PICTURES) == pytest.approx((luminance * structure).mean(), abs=1e-4)


@given(seeds)
def test_the_frechet_distance_matches_scipys_matrix_root(seed):
    rng = np.random.default_rng(seed)
    a, b = (rng.normal(size=(count, 4)) @ rng.normal(size=(4, 4)) + rng.normal(size=4) for count in (30, 50))
    ca, cb = np.cov(a.T), np.cov(b.T)
    expected = np.square(a.mean(0) - b.mean(0)).sum() + np.trace(ca + cb - 2 * sqrtm(ca @ cb).real)
    assert metrics.frechet(a, b) == pytest.approx(expected, abs=1e-5)


def test_a_missed_hand_counts_as_zero_and_an_absent_one_not_at_all():
    box, half, none = [0, 0, 4, 4], [0, 0, 4, 2], [np.nan] * 4
    true, found = np.array([[box, none], [box, none], [none, none]]), np.array([[none, half], [none, none], [box, box]])
    assert metrics.hand_iou(found, true) == pytest.approx(0.25)


def test_sharpness_is_a_share_of_the_true_pictures():
    true = np.random.default_rng(0).integers(0, 255, (40, 40, 3), np.uint8)
    assert metrics.sharpness(true, true) == 1 and metrics.sharpness(true // 2, true) == pytest.approx(0.5, abs=0.01)
    assert np.isnan(metrics.sharpness(true, 0 * true))


def test_lpips_and_fvd_come_from_the_users_networks(tiny_world, dataset, tmp_path):
    path = tmp_path / "lpips.onnx"
    text = """<ir_version: 9, opset_import: ["": 18]>
        g (float[N,3,H,W] a, float[N,3,H,W] b) => (float[N,3,H,W] d) {c = Sub(a, b) d = Abs(c)}"""
    onnx.save(onnx.parser.parse_model(text), path)
    options = {"frame_encoder": "builtin/pixels", "hand_encoder": "builtin/pixels", "include_trained": True}
    data = handcast.Dataset.write(tmp_path / "data", dataset[:3])
    report = handcast.evaluate(tiny_world, data, lpips=path, fvd=lambda video: video[:, :, -1].mean((2, 3)), **options)
    model, still, _ = report.video.rows
    assert model.lpips > 3 * still.lpips and model.fvd > still.fvd
    path.write_bytes(b"not a network")
    with pytest.raises(HandcastError, match="ONNX"):
        handcast.evaluate(tiny_world, data, lpips=path, **options)
