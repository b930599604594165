"""From a sentence to a hand's arrival, with a detector that knows where things are."""

from dataclasses import replace

import numpy as np
import pytest
from factories import full_episode, moving_hands, write_egodex
from numpy.testing import assert_allclose

import handcast
from handcast import Episode, HandcastError, Prediction
from handcast.export.overlay import forecast_frames
from handcast.geometry import intrinsics_from_fov, project
from handcast.grounding.detector import Candidate
from handcast.grounding.labels import add_points, with_point
from handcast.models.motion import model as motion_model

K = intrinsics_from_fov(100, (48, 64))
PHOTO = Episode(moving_hands(0, 1), intrinsics=K, video=full_episode().video[0][None])
TIPS = PHOTO.joints[0, :, 4::4].mean(1)
THINGS = {
    "cup": [([4, 36, 10, 43], 0.7), ([52, 37, 58, 44], 0.9)],
    "box": [([27, 12, 37, 20], 0.9)],
    "lid": [([5, 35, 9, 38], 0.8), ([30, 11, 34, 14], 0.6)],
    "pen": [([*(project(K, TIPS[0]) - 3), *(project(K, TIPS[0]) + 3)], 0.9)],
    "ghost": [([27, 30, 37, 40], 0.3)],
}


class Knowing:
    def __init__(self):
        self.asked = []

    def __call__(self, picture, words):
        self.asked.append(words)
        return [Candidate(np.array(box, float), score) for box, score in THINGS.get(words, [])]


@pytest.fixture
def model(tiny_run):
    return handcast.load(tiny_run, "cpu", detector=Knowing())


def gaps(prediction, point):
    """T×2: from each hand's fingertips."""
    return np.linalg.norm(prediction.joints[0, :, :, 4::4].mean(2) - point, axis=-1)


@pytest.mark.parametrize(
    ("words", "box"),
    [
        ("the cup", [52, 37, 58, 44]),
        ("the left cup", [4, 36, 10, 43]),
        ("the box", [27, 12, 37, 20]),
        ("the lid of the box", [30, 11, 34, 14]),
        ("the lid next to the box", [30, 11, 34, 14]),
        ("the handle of the box", [27, 12, 37, 20]),
    ],
)
def test_the_hand_goes_to_what_is_named(model, words, box):
    future = model.predict(PHOTO, text=f"pick up {words}", samples=3)
    assert future.target.box.tolist() == box and not future.remarks
    assert_allclose(project(K, future.target.point), np.reshape(box, (2, 2)).mean(0), atol=1e-3)
    misses = np.linalg.norm(future.joints[:, :, :, 4::4].mean(3) - future.target.point, axis=-1)
    assert misses.min((1, 2)).max() < 0.026


def test_a_cap_that_is_not_found_is_at_the_top_of_its_thing(model):
    cap, box = (model.predict(PHOTO, text=text).target for text in ("unscrew the cap of the box", "take the box"))
    assert cap.box.tolist() == box.box.tolist() and 0.25 < (cap.point - box.point) @ box.up / box.size[1] < 0.5


def test_a_thing_that_is_not_there_is_reported_and_not_guessed(model, capsys):
    future = model.predict(PHOTO, text="pick up the ghost")
    assert future.target is None and 'found no "ghost"' in future.remarks[0] and "ghost" in capsys.readouterr().err
    blind = model.predict(replace(PHOTO, video=None), text="pick up the ghost")
    assert_allclose(future.joints, blind.joints, atol=1e-6)


def test_the_detector_runs_only_for_a_picture_and_a_name_without_a_point(model, tiny_model):
    model.predict(PHOTO, text="pick up the cup", point=[0, 0, 0.5])
    model.predict(replace(PHOTO, video=None), text="pick up the cup")
    model.predict(PHOTO, text="pick up the cup", object_points=full_episode().object_points)
    model.predict([PHOTO, PHOTO], text=["wave", ""])
    with pytest.raises(HandcastError, match="samples"):
        model.predict(PHOTO, text="pick up the cup", samples=0)
    assert not model.detector.asked and tiny_model.detector is None


@pytest.mark.parametrize("given", [False, True])
def test_the_hand_that_takes_a_thing_carries_it_to_its_destination(model, given):
    # The right hand is nearer to this destination, and the left to the cup.
    options = {"destination": [0.25, 0, 0.5]} if given else {}
    future = model.predict(PHOTO, text="put the left cup in the box", horizon=60, **options)
    first, second = gaps(future, future.target.point)[:, 0], gaps(future, future.destination.point)[:, 0]
    assert first.min() < 0.026 and second.min() < 0.026 and first.argmin() < second.argmin()
    assert future.valid.all() and np.ptp(future.joints[0, :, 1], axis=0).max() < 0.01
    assert ("box" in model.detector.asked) != given
    short = model.predict(PHOTO, text="put the left cup in the box", **options)
    assert "short of the destination; give a longer horizon" in short.remarks[0]


def test_beside_is_next_to_a_thing_and_not_on_it(model):
    on, beside = (model.predict(PHOTO, text=f"put the cup {where} the box") for where in ("on", "next to"))
    # Two things are placed together, in either order.
    box = model.predict(PHOTO, text="put the box on the cup").target
    assert (on.destination.point - box.point) @ box.up > 0.01
    assert np.linalg.norm(beside.destination.point - box.point) > box.size[0] / 2
    assert abs((beside.destination.point - box.point) @ box.up) < 1e-6


def test_a_thing_in_the_hand_goes_straight_to_its_destination(model):
    for text, side in (("put the pen in the box", 0), ("put it in the box", 1), ("put down the key in the box", 1)):
        future = model.predict(PHOTO, text=text)
        assert future.target.held_by == ("left", "right")[side]
        assert gaps(future, future.destination.point)[:, side].min() < 0.026
    assert 'found no "key"' in future.remarks[0] and "taken to be the right" in future.remarks[1]
    assert model.predict(PHOTO, text="pick up the pen").target.held_by is None


def test_a_seen_hand_goes_first_and_one_that_is_made_up_is_named(model):
    left_only = replace(PHOTO, valid=[[True, False]])
    future = model.predict(left_only, text="pick up the cup")
    assert future.valid[0, 0].tolist() == [True, False] and gaps(future, future.target.point)[:, 0].min() < 0.026
    future = model.predict(left_only, text="pick up the cup with your right hand")
    assert future.valid[0, 0].tolist() == [False, True] and "right hand was not seen" in future.remarks[0]
    assert model.predict(PHOTO, text="take the cup with your right hand", hand="left").valid[0, 0, 0]


def test_a_point_out_of_reach_or_out_of_time_is_said_to_be(model):
    far = model.predict(PHOTO, point=[0, 0, 3.0], horizon=60)
    assert "192 cm out of reach" in far.remarks[0] and len(far.remarks) == 1
    assert gaps(far, [0, 0, 1.08]).min() < 0.026
    assert "longer horizon" in model.predict(PHOTO, point=[0, -0.3, 0.8], horizon=8).remarks[0]
    assert '"reach"' in model.predict(PHOTO, point=[0, -0.3, 0.8], refine=False).remarks[0]
    with pytest.raises(HandcastError, match="destination is"):
        model.predict(PHOTO, destination=[1, 2])


def test_what_was_found_is_saved_drawn_and_filmed(model, tiny_world, tmp_path):
    future = model.predict(PHOTO, text="put the cup in the box")
    future.save(tmp_path / "motion.npz")
    loaded = Prediction.load(tmp_path / "motion.npz")
    assert [loaded.target.to_json(), loaded.destination.to_json()] == [
        future.target.to_json(),
        future.destination.to_json(),
    ]
    bare = replace(loaded, target=None, T_world_object=None)
    drawn, plain = (list(forecast_frames(p, PHOTO, 0))[1] for p in (loaded, bare))
    rows, columns = np.nonzero((drawn != plain).any(-1))
    assert abs(rows.max() / 10 - 44) < 1 and columns.max() / 10 > 58
    assert handcast.load(tiny_world).film(PHOTO, loaded, horizon=4).motion.target.phrase == "cup"

    arrays = dict(np.load(tmp_path / "motion.npz"))
    for damaged in ("[1", '{"point": [1, 2]}', '{"where": 1}'):
        np.savez(tmp_path / "damaged.npz", **arrays | {"target": damaged})
        with pytest.raises(HandcastError, match=r"damaged\.npz"):
            Prediction.load(tmp_path / "damaged.npz")


def test_live_keeps_its_target_and_moves_on_as_the_real_hand_arrives(model):
    live = handcast.Live(model, "put the cup in the box", intrinsics=K)
    for _ in range(20):
        future = live.push_joints(PHOTO.joints[0], picture=PHOTO.video[0])
    assert model.detector.asked == ["cup", "box"] and future.target.box == pytest.approx([52, 37, 58, 44])
    arrived = PHOTO.joints[0] + np.array([0, 1])[:, None, None] * (future.target.point - TIPS[1])
    future = live.push_joints(arrived, time=5)
    assert future.target.held_by == "right" and gaps(future, future.destination.point)[:, 1].min() < 0.05
    live.text = "take the box"
    assert live.push_joints(arrived).target is None
    assert live.push_joints(arrived, picture=PHOTO.video[0]).target.phrase == "box"


def test_live_looks_again_for_what_it_did_not_find(model, monkeypatch):
    live = handcast.Live(model, "take the key", intrinsics=K)
    for time in (0, 1, 2):
        assert live.push_joints(PHOTO.joints[0], picture=PHOTO.video[0], time=time).target is None
    assert model.detector.asked == ["key"]
    monkeypatch.setitem(THINGS, "key", THINGS["box"])
    live.push_joints(PHOTO.joints[0], picture=PHOTO.video[0], time=3.5)
    live._follower._worker.submit(int).result()
    assert live.push_joints(PHOTO.joints[0], time=3.6).target.phrase == "key"


def test_the_commands_print_what_was_found_and_take_both_points(cli, tiny_run, tiny_world, tmp_path, monkeypatch):
    monkeypatch.setattr(motion_model, "OpenVocabularyDetector", lambda *_, **__: Knowing())
    path = write_egodex(tmp_path / "0.hdf5", video_frames=50)
    code, _, notes = cli(
        "predict", path, "take the cup", "--model", tiny_run, "--detector", "a/b", "--out", tmp_path / "a"
    )
    assert code == 0 and 'found "cup" (score 0.90): box 52 37 58 44' in notes
    cli("predict", path, "take the cup", "--model", tiny_run, "--detector", "none", "--out", tmp_path / "b")
    assert Prediction.load(tmp_path / "b/motion.npz").target is None

    aim = "--point", 31.5, 23.5, 0.6, "--to", 31.5, 23.5, 0.4, "--hand", "left", "--horizon", 8
    models = "--model", tiny_world, "--motion-model", tiny_run
    assert cli("generate", path, *models, *aim, "--out", tmp_path / "c")[0] == 0
    made = Prediction.load(tmp_path / "c/motion.npz")
    assert made.valid[0, 0].tolist() == [True, False]
    assert_allclose([made.target.point, made.destination.point], [[0, 0, 0.6], [0, 0, 0.4]], atol=1e-6)
    assert "--point, --to and --hand" in cli("generate", path, *models, *aim, "--recover", "--out", tmp_path / "d")[2]


def test_predict_takes_an_episode_of_a_data_set(cli, dataset, tiny_run, tmp_path):
    assert cli("predict", dataset.path, "--index", 3, "--model", tiny_run, "--out", tmp_path / "a")[0] == 0
    assert Prediction.load(tmp_path / "a/motion.npz").observed.name == "take-3"
    for index in (-1, 8):
        assert "give 0 to 7" in cli("predict", dataset.path, "--index", index, "--out", tmp_path / "b")[2]


def test_evaluate_looks_for_things_when_asked_and_says_so(model, tmp_path):
    data = handcast.Dataset.write(tmp_path / "data", [replace(full_episode(20), text="take the box")])
    plain = handcast.evaluate(model, data, "photo", refine=iter(["reach"])).rows[0]
    assert not model.detector.asked and plain.detector is None and plain.refine == ["reach"]
    grounded = handcast.evaluate(model, data, "photo", ground=True).rows[0]
    assert "Knowing" in grounded.detector and abs(grounded.average_mm - plain.average_mm) > 5


def test_footage_gets_the_point_at_which_a_hand_met_the_named_thing(model, tmp_path):
    box = model.predict(PHOTO, text="take the box").target.point
    way = np.sin(np.linspace(0, np.pi, 41)) ** 2
    joints = PHOTO.joints + way[:, None, None, None] * np.array([0, 1])[:, None, None] * (box - TIPS[1])
    clip = Episode(joints, intrinsics=K, video=PHOTO.video[0][None].repeat(41, 0), text="take the box")
    labelled = with_point(clip, Knowing())
    assert abs(labelled.point_frame - 20) <= 1 and np.linalg.norm(labelled.point - box) < 0.01

    texts = "take the box", "take the cup", "take the ghost", ""
    path = handcast.Dataset.write(tmp_path / "data", [replace(clip, text=text) for text in texts]).path
    assert add_points(path, Knowing()) == 1
    labels = {episode.text: episode.labels.get("point") for episode in handcast.Dataset(path)}
    assert labels == dict(zip(texts, ("model-labelled", "none", "none", None), strict=True))
    assert add_points(path, again := Knowing()) == 1 and not again.asked
