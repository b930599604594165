"""The viewer in headless Chromium, used as a person would. Screenshots go to the test's temporary folder."""

import io
import shutil
from dataclasses import replace
from unittest.mock import Mock

import msgspec
import numpy as np
import pytest
import viser
from factories import full_episode, scripted_lift, unavailable
from numpy.testing import assert_allclose
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

import handcast
from handcast.grounding.depth import Scene
from handcast.viewer import scene

MARKUP = '<img src="x" onerror="document.title=1"> **{1 + 1}**'
_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]
expect.set_options(timeout=60_000)


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        unavailable("there is no chromium on the PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=[*_QUIET, "--enable-unsafe-swiftshader"])
        page = browser.new_page(viewport={"width": 800, "height": 900}, device_scale_factor=0.5)
        page.set_default_timeout(60_000)
        yield page
        browser.close()


def field(page, label):
    return page.locator(f"xpath=//p[.='{label}']/following::*[self::input or self::textarea][1]")


def shows(page, path, test):
    """Whether the 3D view comes to have some pixels whose red, green and blue pass a test."""
    for _ in range(20):
        pixels = np.array(Image.open(io.BytesIO(page.screenshot(path=path))).convert("RGB"), int)[:, :230]
        if test(*pixels.transpose(2, 0, 1)).sum() > 10:
            return True
        page.wait_for_timeout(500)
    return False


def test_browse_type_click_forecast_and_download(page, tiny_model, tmp_path):
    grey = np.full((50, 48, 64, 3), 90, np.uint8)
    episodes, requested = (
        [replace(full_episode(seed), video=grey, text=text) for seed, text in enumerate((MARKUP, "b", "c"))],
        [],
    )
    page.on("request", lambda request: requested.append(request.url))
    with handcast.Viewer(episodes, tiny_model, port=0, frame=30) as viewer:
        page.goto(viewer.url)
        expect(field(page, "Caption")).to_have_value(MARKUP)
        assert shows(page, tmp_path / "contacts.png", lambda r, g, b: (r > g + 50) & (r > b + 50))
        field(page, "Containing").fill("C")
        page.get_by_role("button", name="Next").click()
        expect(field(page, "Caption")).to_have_value("c")

        page.get_by_role("button", name="Camera").click()
        field(page, "Sentence").fill("pick up the mug")
        canvas = page.locator("canvas").first.bounding_box()
        page.wait_for_timeout(1000)
        page.mouse.click(canvas["x"] + canvas["width"] / 2 + 60, canvas["y"] + canvas["height"] / 2 - 120)
        expect(page.get_by_role("button", name="Clear the point")).to_be_visible()
        pixel = np.array(field(page, "Point").input_value().removeprefix("Pixel ").split(", "), float)
        assert_allclose(pixel, [31.5 + 3.4, 23.5 - 6.9], atol=1.5)

        page.get_by_role("button", name="Forecast from this frame").click()
        expect(field(page, "Play")).to_be_checked()
        assert shows(page, tmp_path / "truth.png", lambda r, g, b: (g > r + 25) & (g > b + 25))
        field(page, "Play").click()
        for name in ("motion.npz", "hands.glb"):
            with page.expect_download() as download:
                page.get_by_role("button", name=f"Download {name}").click()
            download.value.save_as(tmp_path / name)
        point = next(iter(viewer.sessions.values()))._playground.point

    assert_allclose(point, Scene(episodes[2][:1]).place(pixel).point, atol=0.015)
    expected = tiny_model.predict(episodes[2][:1], text="pick up the mug", point=point, samples=5)
    assert_allclose(handcast.Prediction.load(tmp_path / "motion.npz").joints, expected.joints, atol=1e-5)
    assert (tmp_path / "hands.glb").read_bytes()[:4] == b"glTF"
    assert page.title() != "1" and all(url.startswith((viewer.url, "data:", "blob:")) for url in requested)


def test_the_thing_moves_with_playback_and_hides_with_its_sample():
    lift, client = scripted_lift(), Mock()
    client.scene.add_mesh_simple.side_effect = lambda name, **state: Mock(**state)
    view = scene.Scene(client, lift.observed, print, None)
    view.set_forecast(lift, 0)
    for frame, step in ((0, 0), (9, 8), (12, 11)):
        view.draw(frame, 1, True, 0, 0)
        assert_allclose((thing := view._nodes["/sample 0/thing"]).position, lift.T_world_object[0, step, :3, 3])
    assert_allclose(np.ptp(thing.vertices, axis=0), 0.08, atol=1e-6)
    view.draw(9, 0, True, 0, 0)
    assert thing.visible is False


def gets_a_session(viewer, origin):
    """Whether a page from some origin does, or is hung up on."""
    address = viewer.url.replace("http", "ws")
    with connect(
        address, origin=origin, subprotocols=[f"viser-v{viser.__version__}"], proxy=None, max_size=None
    ) as socket:
        camera = {"wxyz": [1, 0, 0, 0], "position": [0, 0, 0], "look_at": [0, 0, 1], "up_direction": [0, -1, 0]}
        camera |= {"fov": 1, "near": 0.01, "far": 10, "image_height": 9, "image_width": 9}
        socket.send(msgspec.msgpack.encode({"type": "ViewerCameraMessage"} | camera))
        try:
            while not viewer.sessions:
                socket.recv(20)
        except ConnectionClosed:
            return False
    return True


def test_only_its_own_pages_get_a_session_and_there_is_no_public_tunnel(tiny_model):
    with handcast.Viewer(tiny_model.predict(full_episode()[:13], samples=2), tiny_model, port=0) as viewer:
        assert viewer._server.get_host() == "127.0.0.1"
        assert type(viewer._server).request_share_url is not viser.ViserServer.request_share_url
        for origin in ("http://elsewhere.invalid", "http://127.0.0.1:1", None):
            assert not gets_a_session(viewer, origin) and not viewer.sessions
        assert gets_a_session(viewer, viewer.url)


@pytest.mark.parametrize(
    ("options", "message"), [(["--model", "nothing"], "found no model"), (["--at", 99], "outside")]
)
def test_a_mistake_is_named_before_anything_is_served(cli, dataset, options, message):
    code, printed, error = cli("view", dataset.path, *options)
    assert code == 1 and message in error and not printed
