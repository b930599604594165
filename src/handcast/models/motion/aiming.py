"""From what a request was found to mean to a forecast's points and hands, and what to tell the user of the result."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from numpy import ndarray

from handcast.data import Prediction
from handcast.data.target import Target
from handcast.geometry import unit
from handcast.grounding.targets import Grounding
from handcast.hands.skeleton import FINGERTIPS, SIDES
from handcast.models.batching import Track
from handcast.models.inputs.geometry import direction, size_of
from handcast.models.inputs.observation import Observation
from handcast.models.inputs.point import REACHED, homogeneous
from handcast.models.motion.carrying import with_thing
from handcast.models.motion_base.config import DataSpec

# Metres from the eyes that a hand gets to with a lean; and how much further than it is now, for any other camera.
_ARMS_LENGTH, _FURTHER = 1.05, 0.45
# Metres: how deep inside an object the fingertips' centroid can be, and how far from a destination a verb may work.
_DEEPEST, _AT_WORK = 0.04, 0.15
# Metres that a hand spans. A thing that is larger each way is taken by an edge or a handle, so its size says nothing.
_SPAN = 0.1


class Aim(NamedTuple):
    observation: Observation
    # "left", "right" or "both"; or None, for the model to decide.
    hand: str | None
    # The points to pass through in turn, each with what it is called, and how many metres out of reach it was.
    stops: list[tuple[Float[ndarray, "3"], str, float]]
    # The sides that stay in the forecast and hold still, while the other carries a thing.
    waiting: tuple[bool, ...] = (False, False)


def aim(observation: Observation, grounding: Grounding, hand: str | None, steered: bool, data: DataSpec) -> Aim:
    """If `steered`, a point is brought within reach, and a hand that was seen goes before one that was not."""
    target, destination, past = grounding.target, grounding.destination, observation.past
    holder = target.held_by if target else None
    hand, wanted = hand or grounding.hand, dict[str, ndarray]()
    observation = _described(observation, target or destination, bool(target), data)
    if target and not holder:
        wanted[f'the "{target.phrase}"' if target.phrase else "the point"] = target.point
    elif "point" in observation.inputs:
        wanted["the point"] = observation.inputs["point"][:3]
    elif data.width("size") and (surface := observation.inputs.get("object_points")) is not None:
        wanted["the object"] = _grip_on(surface[:, :3], past)
    if destination:
        wanted["the destination"] = destination.point
    if grounding.missing and not target:
        # From the picture, a model would guess at another thing.
        observation = observation.without("image")
    if not wanted:
        return Aim(observation, hand, [])

    stops = [_within_reach(point, name, past) if steered else (point, name, 0.0) for name, point in wanted.items()]
    waiting = tuple(past.valid[-1] & bool(hand is None and destination))
    if hand is None and (steered or destination):
        # A second hand is not made up for a thing that was found, and a thing is carried by one.
        alone = destination is not None or bool(target and target.phrase and not past.valid.any())
        hand = holder or _hand_for(stops[0][0], past, alone)
    names = ("destination",) if data.width("destination") and holder and len(stops) == 1 else ("point", "destination")
    points = dict(zip(names, (homogeneous(stop[0]) for stop in stops), strict=False))
    return Aim(Observation(past, observation.inputs | points), hand, stops, waiting)


def finished(prediction: Prediction, aimed: Aim, grounding: Grounding, steered: bool) -> Prediction:
    """With its targets and its remarks."""
    said = _remarks(prediction, aimed, grounding, steered)
    if (waiting := np.array(aimed.waiting) & ~prediction.valid[0, 0]).any():
        poses = {name: getattr(prediction, name) for name in ("joints", "wrist_rotations")}
        still: Any = {name: np.where(waiting[:, None, None], values[:, :1], values) for name, values in poses.items()}
        prediction = replace(prediction, valid=prediction.valid | waiting, **still)
    prediction = with_thing(prediction, grounding.target, aimed.observation.inputs.get("object_points"))
    return replace(prediction, target=grounding.target, destination=grounding.destination, remarks=said)


def _remarks(prediction: Prediction, aimed: Aim, grounding: Grounding, steered: bool) -> tuple[str, ...]:
    """On what was not found, what was made up, and where sample 0 does not arrive."""
    said = list(map(not_found, grounding.missing))
    if (held := grounding.target) and held.held_by and held.box is None:
        said.append(f"by the sentence the thing is in a hand already, which is taken to be the {held.held_by}")
    seen, active = aimed.observation.past.valid.any(0), prediction.valid[0, 0]
    if seen.any() and aimed.hand:
        said += [f"the {SIDES[side]} hand was not seen, so it is made up" for side in np.flatnonzero(active & ~seen)]
    for point, name, beyond in aimed.stops:
        tips = prediction.joints[0][:, active][:, :, FINGERTIPS].mean(2)
        gap = np.linalg.norm(tips - point, axis=-1).min()
        if beyond > REACHED:
            said.append(f"{name} is {100 * beyond:.0f} cm out of reach, so the hand only stretches toward it")
        # The fingers that pour or cut are some way from what they work on.
        if gap >= (_AT_WORK if prediction.ends is not None and name == "the destination" else REACHED):
            fix = "give a longer horizon" if steered else 'the refinement "reach" would take it there'
            if prediction.ends is not None and 0 < prediction.ends[0] <= len(tips):
                fix = "check that the sentence's verb takes it there"
            said.append(f"the forecast ends with the hand {100 * gap:.0f} cm short of {name}; {fix}")
            break
    return tuple(said)


def not_found(name: str) -> str:
    return f'found no "{name}" in the picture, so no hand is sent to it; give its point, or try another name'


def _described(observation: Observation, target: Target | None, is_thing: bool, data: DataSpec) -> Observation:
    """With up, the thing's size and the hand that holds it, as far as the model reads them and they were not given."""
    inputs, surface = dict[str, ndarray](), observation.inputs.get("object_points")
    if surface is not None:
        inputs["size"] = size_of(surface, observation.past.camera[-1])
    if target and target.up is not None:
        inputs["up"] = direction(target.up)
    if target and is_thing and target.size is not None and target.size.min() < _SPAN:
        inputs["size"] = target.size
    if target and target.held_by:
        inputs["touching"] = np.array([[side == target.held_by] for side in SIDES], np.float32)
    return observation._replace(
        inputs={name: value for name, value in inputs.items() if data.width(name)} | observation.inputs
    )


def _grip_on(surface: Float[ndarray, "n 3"], past: Track) -> Float[ndarray, "3"]:
    """Its middle or, for a large thing, a place inside the side that faces the person."""
    middle, eye = surface.mean(0), past.camera[-1, :3, 3]
    if np.linalg.norm(surface - middle, axis=-1).min() <= _DEEPEST:
        return middle
    side = surface[np.linalg.norm(surface - (middle + 0.2 * (eye - middle)), axis=-1).argmin()]
    return side + _DEEPEST * unit(middle - side)


def _within_reach(point: Float[ndarray, "3"], name: str, past: Track) -> tuple[ndarray, str, float]:
    eye = past.camera[-1, :3, 3]
    furthest_hand = np.linalg.norm(past.joints[past.valid] - eye, axis=-1).max(initial=0)
    distance, limit = float(np.linalg.norm(point - eye)), max(_ARMS_LENGTH, float(furthest_hand) + _FURTHER)
    return (point, name, 0.0) if distance <= limit else (eye + (point - eye) * limit / distance, name, distance - limit)


def _hand_for(point: Float[ndarray, "3"], past: Track, alone: bool) -> str | None:
    """Those that were seen last. Of one `alone`: the nearer, or else the one on the point's side."""
    if not past.valid.any():
        return SIDES[int((point - past.camera[-1, :3, 3]) @ past.camera[-1, :3, 0] > -0.05)] if alone else None
    last = np.flatnonzero(past.valid.any(1))[-1]
    if past.valid[last].all() and not alone:
        return "both"
    distances = np.linalg.norm(past.joints[last][:, FINGERTIPS].mean(1) - point, axis=-1)
    return SIDES[np.where(past.valid[last], distances, np.inf).argmin()]
