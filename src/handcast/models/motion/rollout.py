"""Forecasts of any length, in the world's frame. Each chunk is observed for the next."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from handcast.geometry import transform_points
from handcast.models.batching import Track, collate
from handcast.models.inputs import INPUTS
from handcast.models.inputs.observation import Observation
from handcast.models.inputs.progress import Schedule, touches
from handcast.models.motion.sampler import Samples
from handcast.models.motion_base.config import MotionConfig
from handcast.models.motion_base.hand_choice import choice_of
from handcast.models.motion_base.noise import Noise
from handcast.parallel import torch_threads


class Rollout(NamedTuple):
    """With a row for each sample of each observation in turn."""

    # A prediction's joints, mask, contacts, cameras and wrist rotations.
    arrays: list[ndarray]
    # The frames after which each action is done, or -1.
    ends: ndarray


def roll_out(
    sample: Callable[[Observation, Tensor, Noise], Samples],
    config: MotionConfig,
    observations: list[Observation],
    choices: list[int],
    horizon: int,
    samples: int,
    seed: int,
    until_done: bool = False,
) -> Rollout:
    """`choices` are those of hands. With `until_done` it stops early once no action is under way."""
    count, pieces = len(observations), []
    hands, ends = torch.tensor(choices).repeat_interleave(samples), np.full(count * samples, -1)
    for chunk, start in enumerate(range(0, horizon, config.horizon)):
        last, repeats = start + config.horizon >= horizon, len(hands) // len(observations)
        # The goal shows the very end, so only the last chunk aims at it. With an open end, the first does.
        rows = [
            (row if (not chunk if until_done else last) else row.without("goal")).in_camera() for row in observations
        ]
        # This is too little work to share, and idle threads would spin against the graph's.
        with torch_threads(1):
            batch, noise = collate(rows), Noise.of(config, samples, (seed, chunk), count)
        out = sample(batch, hands, noise)

        T_world_camera = np.stack([row.past.camera[-1] for row in observations]).repeat(repeats, 0)[:, None]
        joints = transform_points(T_world_camera[:, 0], out.joints.flatten(1, 3).numpy()).reshape(out.joints.shape)
        valid, camera = out.active[:, None].numpy().repeat(config.horizon, 1), T_world_camera @ out.camera.numpy()
        rotations = T_world_camera[:, None, :, :3, :3] @ out.wrist_rotations.numpy()
        pieces.append((joints, valid, contacts := out.contacts.numpy(), camera, rotations))
        schedule = Schedule.of(out.schedule)
        if not chunk:
            ends = schedule.end[:, 0].ceil().clamp_min(1).where(schedule.has_end[:, 0] > 0, -1).long().numpy()
        if last or (until_done and ends.max() <= start + config.horizon):
            break
        hands, later = choice_of(out.active), schedule.after(config.horizon).packed().numpy()
        observations = [
            _after(observations[row // repeats], track, later[row], contacts[row, -1], config)
            for row, track in enumerate(map(Track, joints, valid, camera))
        ]
    wholes = (parts[0] if len(parts) == 1 else np.concatenate(parts, 1) for parts in zip(*pieces, strict=True))
    arrays = [whole[:, :horizon] for whole in wholes]
    for row in np.flatnonzero((ends > 0) & (ends < arrays[0].shape[1])):
        for array in arrays:
            array[row, ends[row] :] = array[row, ends[row] - 1]
    return Rollout(arrays, ends)


def _after(
    observation: Observation, frames: Track, schedule: ndarray, contacts: ndarray, config: MotionConfig
) -> Observation:
    """The picture is out of date by then, and so is an object once reached."""
    past = Track.joined([observation.past, frames]).at(slice(-len(observation.past.valid), None))
    inputs = observation.inputs
    stale = (name for name, kind in INPUTS.items() if name in inputs and not kind.outlasts(inputs[name], frames))
    after = Observation(past, inputs).without(*stale)
    if schedule.any():
        kept = {"point": inputs["point"]} if "point" in inputs else {}
        return Observation(past, after.inputs | kept | {"schedule": schedule, "touching": touches(contacts)})
    # A model that reads no destination is given it as its next point.
    if "destination" in inputs and "point" not in after.inputs and not config.data.width("destination"):
        return Observation(past, after.inputs | {"point": inputs["destination"]}).without("destination")
    return after
