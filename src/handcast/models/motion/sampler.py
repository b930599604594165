"""From observations and noise to hands: a decoder, and then any refinements. Plain tensors, so it can be a graph."""

from typing import Any, NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn

from handcast.errors import HandcastError
from handcast.models.batching import Track, is_present, where_present
from handcast.models.decoders import find_decoder
from handcast.models.decoders.base import Forecast
from handcast.models.inputs.base import Encoding
from handcast.models.inputs.observation import Observation
from handcast.models.inputs.progress import Schedule
from handcast.models.motion.network import MotionNetwork
from handcast.models.motion_base.config import Refinement
from handcast.models.motion_base.noise import Noise
from handcast.models.motion_base.trajectory import unpack
from handcast.models.refine.clearance import cleared
from handcast.models.refine.limits import limited
from handcast.models.refine.reaching import reaching
from handcast.models.refine.smoothing import smoothed


class Samples(NamedTuple):
    """In the frame of the last observed camera."""

    joints: Float[Tensor, "rows T 2 21 3"]
    active: Bool[Tensor, "rows 2"]
    contacts: Float[Tensor, "rows T 2 vertices"]
    camera: Float[Tensor, "rows T 4 4"]
    wrist_rotations: Float[Tensor, "rows T 2 3 3"]
    schedule: Float[Tensor, "rows 2 6"]


class Sampler(nn.Module):
    def __init__(self, network: MotionNetwork, decoder: str) -> None:
        super().__init__()
        kind = find_decoder(decoder)
        if missing := [stage for stage in kind.components if stage not in network.trained]:
            raise HandcastError(
                f"its {missing[0]} is not trained yet; finish with `handcast train --resume`, or add it with "
                f"`handcast train --reuse MODEL --stages {' '.join(missing)}`"
            )
        self.network, self.config = network.eval(), network.config
        self.decoder = kind(network.config, network.space, dict(network.items()))
        # A decoder that takes no steps is given 1.
        self.default_steps = self.decoder.default_steps or 1

    def encode(self, observation: Observation) -> dict[str, Encoding]:
        """The optional inputs, as each of the decoder's readers takes them."""
        modules: dict[str, Any] = dict(self.network.items())
        encodings = {stage: modules[stage].inputs.read(observation) for stage in self.decoder.readers}
        if "indexer" in encodings and "objects" in self.network.trained:
            encodings["indexer"] = modules["objects"](observation.inputs, encodings["indexer"])
        return {stage: encoding._replace(patch_logits=None) for stage, encoding in encodings.items()}

    def forward(
        self,
        past: Track,
        encodings: dict[str, Encoding],
        hands: Int[Tensor, " rows"],
        noise: Noise,
        steps: int,
        refine: tuple[Refinement, ...],
    ) -> Samples:
        """With every refinement but clearance, which is too rare to belong in the fast graph."""
        config, hand, anchor = self.config, self.network.space.hand, self.network.space.anchor(past)
        poses, contacts, point, schedule = Forecast(*self.decoder(past, anchor, encodings, hands, noise, steps))
        if "smooth" in refine:
            poses = smoothed(poses, anchor, config.smoothing)
        pose, camera = unpack(poses.state)
        if "limits" in refine:
            pose = limited(hand, pose, poses.state)
        joints = hand.joints(poses.shape[:, None], pose)
        if "reach" in refine:
            if point is None:
                encoding = encodings[self.decoder.readers[0]]
                point = encoding.best_point() if config.data.pictured_points else encoding.point
            joints = reaching(joints, poses.valid, point, config.fps)
        schedule = joints.new_zeros(joints.shape[0], 2, len(Schedule._fields)) if schedule is None else schedule
        return Samples(joints, poses.valid, contacts * poses.valid[:, None, :, None], camera, pose.rotation, schedule)

    def kept_clear(self, samples: Samples, surface: Tensor | None, refine: tuple[Refinement, ...]) -> Samples:
        """For the rows that have object points."""
        if surface is None or "clear" not in refine:
            return samples

        def moves(joints: Tensor, contacts: Tensor, points: Tensor) -> Tensor:
            return cleared(self.network.space.hand, joints, contacts, points[..., :3], self.config.smoothing) - joints

        # A few rows at a time, since a joint may be set against hundreds of directions.
        parts = zip(*(x.split(64) for x in (samples.joints, samples.contacts, surface)), strict=True)
        change = torch.cat([where_present(is_present(part[2]), moves, *part) for part in parts])
        return samples._replace(joints=samples.joints + change * samples.active[:, None, :, None, None])
