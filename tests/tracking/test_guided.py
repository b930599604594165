"""The default detector on simulated scenes, whose hands are known, and which its networks did not train on."""

from pathlib import Path

import numpy as np
import pytest
from factories import unavailable

import handcast
from handcast import HandcastError
from handcast.geometry import intrinsics_from_fov
from handcast.media.footage import Footage
from handcast.media.video import ArrayVideo
from handcast.tracking.association import separation
from handcast.tracking.choice import detector_for
from handcast.tracking.tracker import track_footage

SIZE = (270, 480)


@pytest.fixture(scope="module")
def detector():
    try:
        return detector_for()
    except HandcastError as error:
        unavailable(str(error))


@pytest.fixture(scope="module")
def scenes():
    """Five simulated reaches by a seated person: each picture, its camera, its hands, and those wholly in view.

    They are kept in a file, so that a change to the simulator does not change what is asked of the tracker.
    """
    with np.load(Path(__file__).with_name("reaches.npz")) as arrays:
        return list(zip(*(arrays[name] for name in ("pictures", "intrinsics", "joints", "shown")), strict=True))


def as_photo(picture, K, detector):
    return track_footage(Footage(ArrayVideo(picture[None]), K, np.zeros(1)), None, detector)


def test_more_hands_are_found_on_their_own_sides_than_by_mediapipe_alone(detector, scenes):
    def share_found(detector):
        """Of the hands as they are, at an eighth of the brightness, and in grey."""
        found = []
        for picture, K, joints, shown in scenes:
            for copy in (picture, picture // 8, picture[..., [1, 1, 1]]):
                photo = as_photo(copy, K, detector)
                found += [
                    photo.valid[0, s] and separation(photo.joints[0, s], joints[s]) < 0.3 for s in np.flatnonzero(shown)
                ]
        return np.mean(found)

    assert share_found(detector) > max(0.6, share_found(detector_for("mediapipe")) + 0.2)


def test_a_room_without_hands_has_none(detector):
    rooms = handcast.simulate(5, seed=7, size=SIZE, actions=["pick up"])
    assert not any(as_photo(room.image_without_hands, room.intrinsics, detector).valid.any() for room in rooms)


@pytest.mark.parametrize("size", [(16, 16), (16, 900), (900, 17), (480, 480)])
@pytest.mark.parametrize("fov", [5, 170])
def test_a_blank_picture_of_any_shape_has_no_hands(detector, size, fov):
    assert not detector.search(np.zeros((*size, 3), np.uint8), intrinsics_from_fov(fov, size), [], None)
