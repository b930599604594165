"""Hands that were seen, and then lost before the last observed frame."""

import numpy as np

from handcast.data import Episode
from handcast.hands.skeleton import SIDES
from handcast.models.batching import Track

# Seconds for which a lost hand's last pose is a better start than one that the model makes up.
REMEMBERED = 1.0


def with_lost_hands(history: Track, past: Episode) -> Track:
    """A history without any hand gets those that were seen a little earlier, in its oldest frame."""
    joints, valid = (values[-1 - int(REMEMBERED * past.fps + 1e-6) :] for values in past.observed)
    if history.valid.any() or not valid.any():
        return history
    last = joints[len(valid) - 1 - valid[::-1].argmax(0), [0, 1]]
    oldest = Track(last[None], np.asarray(valid.any(0))[None], history.camera[:1])
    return Track.joined([oldest, history.at(slice(1, None))])


def hand_caveats(past: Episode, memory: float) -> list[str]:
    """On hands that the last frame lacks. A model starts from those seen in the last `memory` seconds."""
    valid = past.observed[1]
    ago = {SIDES[side]: valid[::-1, side].argmax() / past.fps for side in np.flatnonzero(valid.any(0))}
    lost = [
        f"the {side} hand was last seen {seconds:.2f} s before the last frame, "
        + ("and starts from there" if seconds <= memory + 1e-6 else "which is too long ago to start from")
        for side, seconds in ago.items()
        if seconds
    ]
    if valid[-1].any():
        return lost
    if any(seconds <= memory + 1e-6 for seconds in ago.values()):
        return ["no hand was observed in the last frame", *lost]
    return ["no hands were found in the last observed frame, so the model places them itself", *lost]
