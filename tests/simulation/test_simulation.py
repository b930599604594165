import runpy
import subprocess
import sys
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from factories import seeds, unavailable
from hypothesis import given, strategies
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import KDTree

import handcast
from handcast import HandcastError
from handcast.evaluation.metrics import average_distance
from handcast.geometry import invert, project, transform_points
from handcast.grounding.sentence import read_instruction
from handcast.hands.registry import hand_model
from handcast.hands.skeleton import SIDES, bone_lengths
from handcast.media.video import VideoFile
from handcast.simulation.actions import ACTIONS
from handcast.simulation.episodes import Simulator, stage
from handcast.simulation.kinds import KINDS, make_thing
from handcast.simulation.scenes import choose_things
from handcast.simulation.success import Judge, succeeds


def skin_of(joints):
    hand = hand_model()
    return hand.vertices(*hand.fit(torch.tensor(joints).float(), torch.ones(len(joints), 2, dtype=bool))).numpy()


def winding_numbers(triangles, points):
    """1 inside a closed mesh and 0 outside, from the solid angles of its faces."""
    a, b, c = (triangles[None] - points[:, None, None]).transpose(2, 0, 1, 3)
    la, lb, lc = (np.linalg.norm(v, axis=-1) for v in (a, b, c))
    below = la * lb * lc + (a * b).sum(-1) * lc + (b * c).sum(-1) * la + (c * a).sum(-1) * lb
    return np.arctan2((a * np.cross(b, c)).sum(-1), below).sum(-1) / (2 * np.pi)


@pytest.fixture(scope="module")
def episodes():
    return list(handcast.simulate(2 * len(ACTIONS), seed=7, size=(32, 56)))


@given(seeds, strategies.sampled_from(list(KINDS)))
def test_distances_agree_with_the_meshes_that_are_drawn(seed, kind):
    rng = np.random.default_rng(seed)
    for body in make_thing(kind, "red", rng).bodies:
        surface = body.surface_points(20000, rng)
        points = surface[:150] + rng.normal(0, 0.008, (150, 3))
        distances = body.distance(np.eye(4), points)
        clear = np.abs(distances) > 0.002
        inside = winding_numbers(body.mesh.vertices[body.mesh.faces], points) > 0.5
        assert_array_equal(inside[clear], distances[clear] < 0)
        assert_allclose(distances[clear & ~inside], KDTree(surface).query(points[clear & ~inside])[0], atol=0.004)


@pytest.mark.parametrize("name", ACTIONS)
@pytest.mark.parametrize("seed", range(2))
def test_hands_fitted_to_the_joints_touch_where_labelled_and_sink_into_nothing(name, seed):
    line, cast, performed, take = stage(ACTIONS[name], np.random.default_rng(seed))
    skin = skin_of(take.joints)[:, take.present]
    gaps = np.min([body.distance(poses[:, None], skin) for body, poses in take.bodies.items()], 0)
    assert min(gaps.min(), line.seat.table_gap(skin).min()) > -0.005
    contacts = take.contacts[:, take.present]
    assert gaps[contacts].max() < 0.0041 and gaps[~contacts].min() > 0.0039
    assert take.contacts[performed.contact, cast.side].any() and not take.contacts[:, ~take.present].any()
    assert take.contacts.any((0, 2)).all() or not ACTIONS[name].two_handed


def test_episodes_have_every_label(episodes):
    assert [episode.labels["action"] for episode in episodes] == 2 * list(ACTIONS)
    assert {episode.labels["hand"] for episode in episodes} == set(SIDES)
    for episode in episodes:
        assert episode.source == "simulated" and {"task", "object", "action", "scene"} <= set(episode.labels)
        assert len(episode) >= 49 and episode.video[0].shape == episode.image_without_hands.shape == (32, 56, 3)
        surface = transform_points(episode.T_world_object[episode.point_frame], episode.object_points)
        assert np.linalg.norm(surface - episode.point, axis=-1).min() < 0.045
        assert np.ptp(bone_lengths(episode.joints), axis=0).max() < 1e-5


def test_actions_start_at_once_and_end_at_rest_in_time(episodes):
    for episode in episodes:
        steps = np.linalg.norm(np.diff(episode.joints[:, :, 0], axis=0), axis=-1).max(-1)
        assert episode.point_frame < episode.end_frame <= 165 and steps[episode.end_frame :].max() < 0.001
        assert np.ptp(episode.joints[:7, SIDES.index(episode.labels["hand"])], axis=0).max() > 0


def test_a_destination_is_where_the_fingertips_take_the_thing(episodes):
    for episode in episodes:
        action, side = episode.labels["action"], SIDES.index(episode.labels["hand"])
        if action in ("pick up", "put down", "move next to", "place in"):
            at_rest = np.abs(episode.T_world_object - episode.T_world_object[-1]).max((1, 2)) < 1e-6
            assert_allclose(episode.destination, episode.joints[at_rest.argmax(), side, 4::4].mean(0), atol=1e-3)
        else:
            fetches_a_tool = action in ("wipe", "cut") and episode.labels["start"] == "empty"
            assert (episode.destination is not None) == (action == "pour" or fetches_a_tool)


def test_without_video_the_motion_is_the_same_and_some_nouns_are_not(episodes):
    pairs = list(zip(handcast.simulate(6, 7, size=(32, 56), video=False), episodes, strict=False))
    unlike = dict.fromkeys(("video", "image_without_hands", "text"))
    for unfilmed, filmed in pairs:
        assert unfilmed.video is None
        np.testing.assert_equal(vars(unfilmed) | unlike, vars(filmed) | unlike)
    assert any(unfilmed.text != filmed.text for unfilmed, filmed in pairs)


@pytest.mark.parametrize("name", ACTIONS)
def test_every_wording_is_read_as_the_thing_to_go_to(name):
    for held in (False, True):
        wordings = ACTIONS[name].wordings.fitting(held)
        assert len(set(wordings)) >= 10
        for wording in wordings:
            read = read_instruction(wording.format("the red flurbo", "the blue glip"))
            first = read.thing if name == "stir" else read.tool or read.thing
            if "{0}" in wording:
                assert "red flurbo" in (first.words, first.anchor and first.anchor.words), wording
            if "{1}" in wording:
                second = read.thing if name in ("wipe", "cut") else read.destination
                assert "blue glip" in (second.words, second.anchor and second.anchor.words), wording
                assert read.beside == (name in ("put down", "move next to")), wording


def test_a_rule_passes_its_true_motion_and_not_another_verbs(episodes):
    moved_onto = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "actions.py"))["moved_onto"]
    firsts, confused = episodes[: len(ACTIONS)], set()
    for episode in firsts:
        judge = Judge(episode)
        frames = np.arange(1, 181).clip(max=len(episode) - 1)
        held_still = handcast.Episode(episode.joints[frames], episode.valid[frames], contacts=episode.contacts[frames])
        assert judge.passes(episode[1:]) and judge.passes(held_still), episode.text
        assert not judge.passes(episode[1 : episode.point_frame // 2])
        assert not judge.passes(replace(episode[1:], contacts=None))
        others = (other for other in firsts if other is not episode)
        confused |= {(judge.action, e.labels["action"]) for e in others if judge.passes(moved_onto(e, episode))}
    assert len(confused - {("push", "close drawer"), ("close drawer", "push")}) <= 3


def test_the_right_motion_at_another_place_fails_and_a_foreign_episode_is_refused(episodes):
    episode = episodes[0]
    assert not succeeds(episode, replace(episode, joints=episode.joints + np.array([0, 0.25, 0]))[1:])
    for foreign in (replace(episode, name="take-0"), replace(episode, name="simulated-7-18")):
        with pytest.raises(HandcastError, match="make it again"):
            succeeds(foreign, episode[1:])


def test_objects_move_only_when_touched_and_then_with_the_hand(episodes):
    for episode in episodes:
        moving = np.abs(np.diff(episode.T_world_object, axis=0)).max((1, 2)) > 1e-4
        assert moving.any() and episode.contacts[1:][moving].any((1, 2)).all()
        in_object = transform_points(invert(episode.T_world_object), episode.joints[:, :, 0])
        slip = np.linalg.norm(np.diff(in_object, axis=0), axis=-1).min(-1)
        assert slip[moving].max() < 1e-4


def test_reaches_have_one_speed_peak_and_the_hand_opens_before_it_closes(episodes):
    reaches = (e for e in episodes if e.labels["start"] == "empty")
    for episode in (e for e in reaches if e.labels["action"] in ("pick up", "shake", "pour", "twist")):
        joints = episode.joints[: episode.point_frame + 1, SIDES.index(episode.labels["hand"])]
        speed = np.linalg.norm(np.diff(joints[:, 0], axis=0), axis=-1)
        moving = speed[speed > 1e-5]
        assert 0.35 < moving.argmax() / len(moving) < 0.6 and 1.6 < moving.max() / moving.mean() < 2.1
        aperture = np.linalg.norm(joints[:, 4] - joints[:, 8], axis=-1)
        assert aperture[speed.argmax() + 3 :].max() > aperture[-1] + 0.01


def test_the_target_is_in_the_first_picture_and_the_head_turns_toward_it(episodes):
    offsets = []
    for episode in episodes:
        centres = transform_points(episode.T_world_object, episode.object_points).mean(1, keepdims=True)
        seen = transform_points(invert(episode.T_world_camera), centres)[:, 0]
        x, y = project(episode.intrinsics, seen[0])
        assert 0 < x < 56 and 0 < y < 32
        offsets.append(np.abs(seen[[0, episode.point_frame], 0]))
    first, at_contact = np.mean(offsets, 0)
    assert at_contact < first / 2


def test_pictures_show_the_hands_where_their_joints_are():
    episode = Simulator(7, actions=["put down"]).episode(0)
    changed = (episode.video[0] != episode.image_without_hands).any(-1)
    wrist = episode.joints[0, SIDES.index(episode.labels["hand"]), :1]
    x, y = (
        project(episode.intrinsics, transform_points(invert(episode.T_world_camera[0]), wrist))[0].round().astype(int)
    )
    assert changed[y, x] and changed.mean() < 0.5


def test_neither_the_picture_nor_the_sentence_is_enough():
    scenes = [choose_things(ACTIONS["pick up"], np.random.default_rng(seed)) for seed in range(200)]
    assert {len(things) for things in scenes} == {2, 3, 4, 5}
    assert all(len({(t.kind, t.colour) for t in things}) == len(things) for things in scenes)
    assert np.mean([things[0].kind in [t.kind for t in things[1:]] for things in scenes]) > 0.3
    presses = list(handcast.simulate(12, size=(16, 28), actions=["press"]))
    assert len({episode.text for episode in presses}) > 6
    assert np.std([episode.point[0] for episode in presses]) > 0.08


def test_a_seed_gives_the_same_episodes_with_any_number_of_workers(episodes):
    for got, expected in zip(handcast.simulate(4, 7, size=(32, 56), workers=2), episodes, strict=False):
        np.testing.assert_equal(
            vars(got) | {"video": got.video.pixels}, vars(expected) | {"video": expected.video.pixels}
        )
    (other,) = islice(handcast.simulate(seed=8, size=(32, 56)), 1)
    assert not np.array_equal(other.joints[0], episodes[0].joints[0])
    assert_array_equal(Simulator(7, (48, 48)).episode(2).joints, episodes[2].joints)


def test_the_stream_feeds_training_without_a_video_codec(tmp_path):
    code = f"""
import sys
sys.modules["av"] = sys.modules["pillow_heif"] = sys.modules["ai_edge_litert"] = None
import handcast
model = handcast.load(handcast.train("motion-tiny", handcast.simulate(3), {str(tmp_path / "run")!r}, steps=2))
assert model.takes("image") and model.config.data.contacts
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_the_command_writes_the_streams_episodes(cli, episodes, tmp_path):
    command = ["simulate", "--episodes", 3, "--seed", 7, "--size", 32, 56, "--out"]
    assert cli(*command, tmp_path / "one", "--workers", 1)[0] == cli(*command, tmp_path / "two", "--workers", 2)[0] == 0
    one, two = handcast.Dataset(tmp_path / "one"), handcast.Dataset(tmp_path / "two")
    assert one.fingerprint == two.fingerprint and one[2].video.path.read_bytes() == two[2].video.path.read_bytes()
    assert_array_equal(one[2].contacts, episodes[2].contacts)
    assert np.abs(one[2].video[9].astype(int) - episodes[2].video[9]).mean() < 8
    assert "already exists" in cli(*command, tmp_path / "one")[2]


@pytest.mark.parametrize("options", [{"episodes": 0}, {"seed": -1}, {"size": (9, 9000)}, {"actions": ["juggle"]}])
def test_bad_options_are_named(options):
    with pytest.raises(HandcastError, match=next(iter(options))):
        handcast.simulate(**options)


def test_speeds_and_apertures_lie_within_those_of_real_grasps(episodes, real_data):
    takes = dict(np.load(real_data / "dexycb/train.npz"))

    def measures(joints, frame):
        return np.linalg.norm(np.diff(joints[:, 0], axis=0), axis=-1).max(), np.linalg.norm(
            joints[frame, 4] - joints[frame, 8]
        )

    real = np.array([*map(measures, np.split(takes["joints"], takes["offsets"][1:-1]), takes["grasp_frame"])])
    ours = np.array([measures(e.joints[:, SIDES.index(e.labels["hand"])], e.point_frame) for e in episodes])
    assert (real.min(0) <= ours).all() and (ours <= real.max(0)).all()


def test_the_demo_puts_the_forecast_beside_the_truth_and_never_overwrites(cli, tiny_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("handcast-demo", "handcast-demo-2"):
        code, printed, notes = cli("demo", "--model", tiny_run)
        assert code == 0 and f"{folder}/overlay.mp4" in printed and "simulated scene" in notes
    assert VideoFile.open("handcast-demo/overlay.mp4").size == (384, 2 * 672)
    assert len(handcast.Prediction.load("handcast-demo/motion.npz")) == 5


def test_an_episodes_overlay_shows_its_hands(episodes, tmp_path):
    episode = episodes[0][episodes[0].point_frame :][:2]
    handcast.write_overlay(tmp_path / "a.mp4", episode)
    picture = VideoFile.open(tmp_path / "a.mp4")[0].astype(int)
    side = SIDES.index(episode.labels["hand"])
    wrist = transform_points(invert(episode.T_world_camera[0]), episode.joints[0, side, :1])
    x, y = (12 * project(episode.intrinsics, wrist)[0] + 5.5).astype(int)
    assert picture[y, x].argsort().tolist() == [[0, 1, 2], [1, 0, 2]][side]  # Left is blue, and right is purple.
    with pytest.raises(HandcastError, match="already exists"):
        handcast.write_overlay(tmp_path / "a.mp4", episode)


def test_the_bundled_model_needs_both_the_picture_and_the_sentence():
    scenes, model = list(handcast.simulate(44, seed=3)), handcast.load("motion-small", detector=False)
    firsts = [scene[:1] for scene in scenes]

    def error(pasts):
        pairs = zip(model.predict(pasts), (scene[1:31] for scene in scenes), strict=True)
        return np.mean([average_distance(future.joints[0], true.joints, true.valid) for future, true in pairs])

    try:
        own = error(firsts)
    except HandcastError as failure:
        if "could not download the encoder" not in str(failure):
            raise
        unavailable(str(failure))
    others = list(zip(firsts, firsts[5:] + firsts[:5], strict=True))
    assert own < 0.95 * error([replace(past, video=other.video) for past, other in others])
    assert own < 0.95 * error([replace(past, text=other.text) for past, other in others])
