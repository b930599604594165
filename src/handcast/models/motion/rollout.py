"""Forecasts of any length, in the world's frame. Each chunk is observed for the next."""

from collections.abc import Callable

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from handcast.geometry import transform_points
from handcast.models.batching import Track, collate
from handcast.models.inputs import INPUTS
from handcast.models.inputs.observation import Observation
from handcast.models.motion.aiming import DESTINATION
from handcast.models.motion.sampler import Samples
from handcast.models.motion_base.config import MotionConfig
from handcast.models.motion_base.hand_choice import choice_of
from handcast.models.motion_base.noise import Noise
from handcast.parallel import torch_threads


def roll_out(
    sample: Callable[[Observation, Tensor, Noise], Samples],
    config: MotionConfig,
    observations: list[Observation],
    choices: list[int],
    horizon: int,
    samples: int,
    seed: int,
) -> list[ndarray]:
    """A prediction's arrays, with `samples` rows for each observation in turn, and for its choice of hands."""
    count, pieces = len(observations), []
    hands = torch.tensor(choices).repeat_interleave(samples)
    for chunk, start in enumerate(range(0, horizon, config.horizon)):
        last, repeats = start + config.horizon >= horizon, len(hands) // len(observations)
        # The goal shows the very end, so only the last chunk aims at it.
        rows = [(row if last else row.without("goal")).without(DESTINATION).in_camera() for row in observations]
        # This is too little work to share, and idle threads would spin against the graph's.
        with torch_threads(1):
            batch, noise = collate(rows), Noise.of(config, samples, (seed, chunk), count)
        out = sample(batch, hands, noise)

        T_world_camera = np.stack([row.past.camera[-1] for row in observations]).repeat(repeats, 0)[:, None]
        joints = transform_points(T_world_camera[:, 0], out.joints.flatten(1, 3).numpy()).reshape(out.joints.shape)
        valid, camera = out.active[:, None].numpy().repeat(config.horizon, 1), T_world_camera @ out.camera.numpy()
        rotations = T_world_camera[:, None, :, :3, :3] @ out.wrist_rotations.numpy()
        pieces.append((joints, valid, out.contacts.numpy(), camera, rotations))
        if not last:
            tracks = enumerate(map(Track, joints, valid, camera))
            hands, observations = choice_of(out.active), [_after(observations[i // repeats], t) for i, t in tracks]
    return [
        (parts[0] if len(parts) == 1 else np.concatenate(parts, 1))[:, :horizon] for parts in zip(*pieces, strict=True)
    ]


def _after(observation: Observation, frames: Track) -> Observation:
    """The picture is out of date by then, and so is a point or an object once reached. A destination comes next."""
    past = Track.joined([observation.past, frames]).at(slice(-len(observation.past.valid), None))
    inputs = observation.inputs
    stale = (name for name, kind in INPUTS.items() if name in inputs and not kind.outlasts(inputs[name], frames))
    after = Observation(past, inputs).without(*stale)
    if DESTINATION in inputs and "point" not in after.inputs:
        return Observation(past, after.inputs | {"point": inputs[DESTINATION]}).without(DESTINATION)
    return after
