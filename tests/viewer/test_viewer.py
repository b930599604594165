"""The viewer in headless Chromium, used as a person would. Screenshots go to the test's temporary folder."""

import io
import re
import shutil
from dataclasses import replace
from itertools import combinations
from unittest.mock import Mock

import msgspec
import numpy as np
import pytest
import viser
from factories import full_episode, random_transform, scripted_lift, unavailable, write_hand_urdf
from numpy.testing import assert_allclose
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from scipy.spatial.distance import cdist
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

import handcast
from handcast import Episode
from handcast.cli import inputs
from handcast.downloads import run_download
from handcast.geometry import intrinsics_from_fov
from handcast.grounding.depth import Scene
from handcast.media.video import VideoFile, write_video
from handcast.progress import note
from handcast.robots import Retargeter
from handcast.tracking import tracker
from handcast.viewer import scene, work
from handcast.viewer.robot import RobotModel
from handcast.viewer.scene import Shown

MARKUP = '<img src="x" onerror="document.title=1"> **{1 + 1}**'
_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]
SAMPLED = "joints", "valid", "contacts", "T_world_camera", "wrist_rotations", "T_world_object"
SCALE = 0.5
expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        unavailable("there is no chromium on the PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=[*_QUIET, "--enable-unsafe-swiftshader"])
        yield browser
        browser.close()


@pytest.fixture
def page(browser):
    """A low window. Few pixels are drawn, since a CPU draws them."""
    page = browser.new_page(viewport={"width": 900, "height": 650}, device_scale_factor=SCALE)
    page.set_default_timeout(20_000)
    yield page
    page.close()


def field(page, label):
    inputs = "self::input[not(@type='hidden')] or self::textarea"
    return page.locator(f"xpath=//p[.='{label}']/following::*[{inputs}][1]")


def button(page, name):
    return page.get_by_role("button", name=name)


def box(page, name):
    return page.get_by_role("status", name=name)


def fill(page, label, value):
    """viser drops a change that comes between two others within 50 ms."""
    page.wait_for_timeout(300)
    field(page, label).fill(value)
    page.wait_for_timeout(150)


def where(page, path, test):
    """The x and y of the 3D view's pixels whose red, green and blue pass a test, once there are some."""
    for _ in range(40):
        canvas = page.locator("canvas").first.bounding_box()
        picture = Image.open(io.BytesIO(page.screenshot(path=path))).convert("RGB")
        # The corner holds a notice that there is no GPU.
        passed = test(*np.array(picture, int)[:, : int(canvas["width"] * SCALE)].transpose(2, 0, 1))
        passed[: int(170 * SCALE), : int(330 * SCALE)] = False
        if passed.sum() > 10:
            return np.argwhere(passed)[:, ::-1] / SCALE
        page.wait_for_timeout(250)
    raise AssertionError(f"nothing of that colour is in {path}")


def orange(r, g, b):
    return (r > g + 50) & (r > b + 50)


def green(r, g, b):
    return (g > r + 25) & (g > b + 25)


def test_browse_type_click_forecast_and_download(page, tiny_model, tmp_path):
    grey = np.full((50, 48, 64, 3), 90, np.uint8)
    episodes, requested = (
        [replace(full_episode(seed), video=grey, text=text) for seed, text in enumerate((MARKUP, "b", "c"))],
        [],
    )
    page.on("request", lambda request: requested.append(request.url))
    with handcast.Viewer(episodes, tiny_model, port=0, frame=30) as viewer:
        page.goto(viewer.url)
        expect(box(page, "On show")).to_contain_text(MARKUP)
        where(page, tmp_path / "contacts.png", orange)
        page.get_by_role("tab", name="Data set").click()
        fill(page, "Containing", "C")
        button(page, "Next").click()
        expect(field(page, "Sentence")).to_have_value("c")

        button(page, "Camera").click()
        fill(page, "Sentence", "pick up the mug")
        canvas = page.locator("canvas").first.bounding_box()
        page.wait_for_timeout(1000)
        page.mouse.click(canvas["x"] + canvas["width"] / 2 + 60, canvas["y"] + canvas["height"] / 2 - 120)
        expect(box(page, "Status")).to_contain_text("The point is at pixel")
        pixel = np.array(re.findall(r"\d+", box(page, "Status").inner_text()), float)
        assert_allclose(pixel, [31.5, 23.5] + np.array([60, -120]) * 1.04 * 64 / canvas["width"], atol=1.5)

        button(page, "Forecast from frame 0").click()
        expect(field(page, "Play")).to_be_checked()
        expect(box(page, "On show")).to_contain_text("pick up the mug")
        where(page, tmp_path / "truth.png", green)
        field(page, "Play").click()
        page.get_by_role("tab", name="Save").click()
        for name in ("motion.npz", "hands.glb"):
            with page.expect_download() as download:
                button(page, f"Download {name}").click()
            download.value.save_as(tmp_path / name)
        point = next(iter(viewer.sessions.values())).point

    assert_allclose(point, Scene(episodes[2][:1]).place(pixel).point, atol=0.015)
    expected = tiny_model.predict(episodes[2][:1], text="pick up the mug", point=point, samples=5)
    assert_allclose(handcast.Prediction.load(tmp_path / "motion.npz").joints, expected.joints, atol=1e-5)
    assert (tmp_path / "hands.glb").read_bytes()[:4] == b"glTF"
    assert page.title() != "1" and all(url.startswith((viewer.url, "data:", "blob:")) for url in requested)


def test_a_forecast_starts_at_the_frame_on_show_outlives_a_reload_and_is_dismissed(page, tiny_model):
    episode = replace(full_episode(), confidence=np.full((50, 2), 0.8, np.float32))
    with handcast.Viewer(episode, tiny_model, port=0, frame=30, first_frame=300, remarks=["a doubt"]) as viewer:
        page.goto(viewer.url)
        expect(box(page, "On show")).to_contain_text("11.00 of 11.63 s. Hands: left 80% sure")
        expect(box(page, "Status")).to_have_text("a doubt")
        places = [field(page, label).bounding_box() for label in ("Play", "Sample")]
        fill(page, "Sentence", "push the box")
        field(page, "Sentence").press("Enter")
        expect(box(page, "On show")).to_contain_text("after frame 330")
        expect(field(page, "Play")).to_be_checked()
        assert places == [field(page, label).bounding_box() for label in ("Play", "Sample")]

        page.mouse.click(290, 325)
        expect(box(page, "Status")).to_contain_text("The point is at pixel")
        expect(field(page, "Frame")).to_have_value("330")
        field(page, "Play").click()
        expect(field(page, "Frame")).not_to_have_value("330")
        track = page.locator(".mantine-Slider-track").first.bounding_box()
        page.mouse.click(track["x"] + 0.1 * track["width"], track["y"] + track["height"] / 2)
        expect(field(page, "Play")).not_to_be_checked()
        expect(field(page, "Frame")).to_have_value(re.compile(r"3[01]\d"))
        fill(page, "Frame", "315")
        button(page, "Forecast from frame 315").click()
        expect(box(page, "On show")).to_contain_text("after frame 315")

        page.reload()
        expect(box(page, "On show")).to_contain_text("after frame 315")
        expect(field(page, "Sentence")).to_have_value("push the box")
        button(page, "Dismiss the forecast").click()
        expect(box(page, "On show")).to_contain_text("10.50 of 11.63 s")
        expect(field(page, "Play")).not_to_be_checked()


def test_a_dropped_wide_photo_shows_whole_is_marked_where_clicked_and_is_filmed(page, tiny_model, tiny_world, tmp_path):
    picture = np.full((1, 60, 160, 3), 90, np.uint8)
    picture[:, :, :4] = picture[:, :, -4:] = 20, 200, 20

    def track(path, fov):
        assert (path.name, path.read_text(), fov) == ("a.jpg", "bytes", None)
        hands = full_episode()[:1]
        return Episode(hands.joints, video=picture, intrinsics=intrinsics_from_fov(100, (60, 160)))

    def drop(name):
        files = "const files = new DataTransfer(); files.items.add(new File(['bytes'], name)); return files"
        page.dispatch_event("body", "drop", {"dataTransfer": page.evaluate_handle(f"name => {{{files}}}", name)})

    # The next picture is not to keep this one's pose.
    first = replace(full_episode()[:1], video=np.full((1, 48, 64, 3), 90, np.uint8))
    first = first.transformed(random_transform(np.random.default_rng(0)))
    with handcast.Viewer(first, tiny_model, world_model=tiny_world, port=0, track=track) as viewer:
        page.goto(viewer.url)
        expect(button(page, "Forecast from frame 0")).to_be_visible()
        drop("a.txt")
        expect(box(page, "Status")).to_contain_text("a.txt is not a photo or a video")
        drop("a.jpg")
        expect(box(page, "Status")).to_have_text("")
        edges, canvas = where(page, tmp_path / "wide.png", green)[:, 0], page.locator("canvas").first.bounding_box()
        assert 0 < edges.min() < 30 and canvas["width"] - 30 < edges.max() < canvas["width"] - 3

        button(page, "Outside").click()
        page.wait_for_timeout(1000)
        page.mouse.click(380, 300)
        marks = where(page, tmp_path / "mark.png", orange) - [380, 300]
        ring = marks[np.linalg.norm(marks, axis=-1) < 25]
        assert len({(x > 0, y > 0) for x, y in ring}) == 4

        button(page, "Forecast from frame 0").click()
        field(page, "Video").click()
        expect(box(page, "Status")).to_contain_text("This is the video of sample 0")
        page.get_by_role("tab", name="Save").click()
        with page.expect_download() as download:
            button(page, "Download video.mp4").click()
        download.value.save_as(tmp_path / "video.mp4")
    assert len(VideoFile.open(tmp_path / "video.mp4")) == 31


def test_a_stalled_download_shows_can_be_cancelled_and_does_not_hold_up_the_end(page, tmp_path, monkeypatch):
    def load(name):
        note("a warning")
        run_download("a model", ["-c", "import time; time.sleep(100)"], tmp_path, lambda: (5e6, 9e6))

    monkeypatch.setattr(work, "load_motion", load)
    with handcast.Viewer(full_episode(), port=0) as viewer:
        page.goto(viewer.url)
        for frame in (0, 20):
            fill(page, "Frame", str(frame))
            button(page, f"Forecast from frame {frame}").click()
            expect(box(page, "Status")).to_contain_text("downloading a model: 5 of 9 MBa warning")
            expect(box(page, "Status")).to_be_in_viewport(ratio=1)
            job = next(iter(viewer.sessions.values())).job[0]
            if not frame:
                fill(page, "Frame", "10")
                expect(box(page, "On show")).to_contain_text("0.33 of")
                button(page, "Cancel").click()
                expect(box(page, "Status")).to_have_text("Cancelled.")
    job.thread.join(5)
    assert not job.thread.is_alive() and job.error is None


def drawn(recording, robot=None):
    """A scene whose nodes keep what they were last given."""
    client = Mock()
    for kind in ("mesh_simple", "label", "line_segments"):
        getattr(client.scene, f"add_{kind}").side_effect = lambda name, **state: Mock(visible=True, **state)
    return scene.Scene(client, recording, print, robot)


def test_the_thing_moves_with_playback_and_hides_with_its_sample():
    view = drawn((lift := scripted_lift()).observed)
    view.set_forecast(lift, 0)
    for frame, step in ((0, 0), (9, 8), (12, 11)):
        view.draw(Shown(frame))
        assert_allclose((thing := view.nodes["/sample 0/thing"]).position, lift.T_world_object[0, step, :3, 3])
    assert_allclose(np.ptp(thing.vertices, axis=0), 0.08, atol=1e-6)
    assert view.nodes["/found thing"].text == "thing"
    view.set_forecast(replace(lift, **{name: getattr(lift, name).repeat(2, 0) for name in SAMPLED}), 0)
    view.draw(Shown(9))
    view.draw(Shown(9, only=1))
    assert view.nodes["/sample 0/thing"].visible is False and view.nodes["/sample 1/thing"].visible


def test_samples_have_numbers_and_colours_do_not_meet_when_apart_and_show_alone(tiny_model):
    view = drawn(past := full_episode()[:13])
    view.set_forecast(tiny_model.predict(past, samples=5, hand="both"), 12)
    view.draw(Shown(40, apart=1.0))
    hands = [[view.nodes[f"/sample {k}/{side} hand"] for side in ("left", "right")] for k in range(5)]
    assert [view.nodes[f"/sample {k}/number"].text for k in range(5)] == list("01234")
    assert len({right.color for _, right in hands}) == 5
    skins = [np.vstack([hand.vertices + hand.position for hand in pair]) for pair in hands]
    assert all(cdist(a, b).min() > 0.03 for a, b in combinations(skins, 2))
    view.draw(Shown(40, only=3))
    assert [right.visible for _, right in hands] == [False, False, False, True, False]


@pytest.mark.parametrize("name", ["hand.urdf", "gripper"])
def test_a_robot_stands_beside_the_hand(name, tmp_path):
    write_hand_urdf(tmp_path / "hand.urdf")
    episode, robot = full_episode(), RobotModel(Retargeter(name if name == "gripper" else tmp_path / name))
    view = drawn(episode, robot)
    view.draw(Shown(20, aside=0.3))
    places = np.array([node.position for name, node in view.nodes.items() if name.startswith("/robot")])
    beside = episode.joints[20, 1].mean(0) + 0.3 * episode.T_world_camera[0, :3, 0]
    assert len(places) >= 3 and np.linalg.norm(places.mean(0) - beside) < 0.08


def test_a_part_of_a_video_keeps_its_times_and_subtitles(cli, tmp_path, monkeypatch):
    write_video(tmp_path / "a.mp4", np.zeros((400, 16, 16, 3), np.uint8), 30)
    (tmp_path / "a.srt").write_text(
        "1\n00:00:00,000 --> 00:00:01,000\nwait\n\n2\n00:00:11,500 --> 00:00:12,500\npour\n"
    )
    monkeypatch.setattr(tracker, "track_footage", lambda footage, *_: full_episode(0, len(footage.video)))
    monkeypatch.setattr(inputs, "detector_for", Mock())
    monkeypatch.setattr(handcast.viewer, "Viewer", served := Mock(side_effect=KeyboardInterrupt))
    cli("view", tmp_path / "a.mp4", "--at", 12)
    (episode,), options = served.call_args.args[0], served.call_args.kwargs
    assert (options["first_frame"], options["frame"], episode.spans) == (60, 300, ((9.5, 10.5, "pour"),))
    assert "--fov" in options["remarks"][0]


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
