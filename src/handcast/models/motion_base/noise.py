"""All the chance in a forecast, drawn before the networks run, so that they are plain functions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from handcast.models.motion_base.config import MotionConfig
from handcast.models.motion_base.hand_choice import HAND_CHOICES
from handcast.models.motion_base.trajectory import STATE
from handcast.models.randomness import gumbel, normal


class Noise(NamedTuple):
    """A row for each sample. Sample 0's is all zeros."""

    sample: Int[Tensor, " rows"]
    hands: Float[Tensor, "rows 3"]
    plans: Float[Tensor, "rows plans"]
    codes: Float[Tensor, "rows T levels codes"]
    flow: Float[Tensor, "rows T 207"]
    # For a decoder that needs more than these.
    seed: Int[Tensor, " rows"]

    @staticmethod
    def of(config: MotionConfig, samples: int, seed: Sequence[int], repeats: int) -> "Noise":
        """Each sample has a generator of its own, so it depends on neither the batch nor the count."""
        shapes = (
            (len(HAND_CHOICES),),
            (config.plans,),
            (config.horizon, config.levels, config.codes),
            (config.horizon, STATE),
        )
        # From NumPy, or torch would wake its threads to fill them, and those would spin against the graph's.
        hands, plans, codes, flow = (torch.from_numpy(np.zeros((repeats, samples, *s), np.float32)) for s in shapes)
        seeds = [k and int(np.random.default_rng([*seed, k]).integers(2**63)) for k in range(samples)]
        for k in range(1, samples):
            generator = torch.Generator().manual_seed(seeds[k])
            hands[:, k], plans[:, k] = gumbel(shapes[0], generator), gumbel(shapes[1], generator)
            codes[:, k] = gumbel(shapes[2], generator) * config.code_temperature
            flow[:, k] = normal(shapes[3], generator) * config.noise_scale
        drawn = (x.flatten(0, 1) for x in (hands, plans, codes, flow))
        return Noise._make([torch.arange(samples).repeat(repeats), *drawn, torch.tensor(seeds * repeats)])
