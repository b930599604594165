"""Train the finder on labels.py's file. It takes 10 GB of memory, and about 45 minutes on one core.

python scripts/hand_networks/train.py DATA work/
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import torch
from network import Finder
from safetensors.torch import save_file
from spoiling import Views, reframed, spoilt
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy
from views import LABELLED, UNKNOWN, views_of

from handcast.hands.skeleton import MIDDLE_KNUCKLE, WRIST
from handcast.parallel import in_parallel
from handcast.progress import with_progress
from handcast.tracking.crops import MIDDLE
from handcast.tracking.finder import CELL, FINDER_SIZE, RADIUS


def batch_of(frames: Views, count: int) -> tuple[Views, Tensor, Tensor]:
    """With the joints as points from -1 to 1, and the share of each hand that is in the picture."""
    rows = torch.randint(len(frames.reach), (count,))
    # Hands are mostly low in the picture.
    zoom, shift = (torch.rand(count) * 0.75 - 0.55).exp(), torch.randn(count, 2) * 0.16 + torch.tensor([0, 0.1])
    views = reframed(Views(*(field[rows] for field in frames)), FINDER_SIZE, zoom, shift, torch.randn(count) * 0.2)
    points = views.joints[..., :2] / views.joints[..., 2:].clamp(0.02) / views.reach[:, None, None, None]
    pixels, within = spoilt(views.pixels, points)
    return views._replace(pixels=pixels), points, (within & (points.abs().amax(-1) < 1)).float().mean(-1)


def loss_of(answer: Tensor, views: Views, points: Tensor, shown: Tensor) -> Tensor:
    cells, middle = FINDER_SIZE // CELL, points.new_tensor(MIDDLE)[:, None]
    centres = torch.arange(cells) + 0.5
    place = ((points * middle).sum(-2) + 1) * cells / 2
    radius = RADIUS / (views.joints[..., 2:] * middle).sum(-2).clamp(0.05) / views.reach[:, None, None] * cells / 2
    offsets = place[..., None, None] - torch.stack(torch.meshgrid(centres, centres, indexing="xy"))
    apart, labelled = offsets.norm(dim=2), (views.known == LABELLED)[..., None, None]
    near = labelled & (apart < (0.5 * radius[..., None]).clamp(0.75))
    present = near & (shown > 0.3)[..., None, None]
    # A side with no label is about as often missed as absent, but is not where the other hand is.
    unsure = (views.known == UNKNOWN)[..., None, None] & ~near.flip(1)
    fringe = labelled & ~present & (apart < (0.8 * radius[..., None]).clamp(1.2)) & (shown > 0.1)[..., None, None]
    judged, count = torch.where(unsure, 0.3, 1) * ~fringe, present.sum() + 1
    errors = (answer[:, :, 1:3] - offsets).abs().sum(2) / radius[..., None].clamp(1)
    errors = errors + 2 * (answer[:, :, 3] - radius[..., None].log()).abs()
    pointing = (points[:, :, MIDDLE_KNUCKLE] - points[:, :, WRIST]) * cells / 2 / radius
    errors = errors + (answer[:, :, 4:] - pointing[..., None, None]).abs().sum(2)
    found = cross_entropy(answer[:, :, 0], present.float(), judged, reduction="sum")
    return (found + (errors * present).sum()) / count


def _views(data: Path, fingers: np.ndarray, clip: tuple[str, float, np.ndarray]) -> np.ndarray:
    return views_of(data / clip[0], *clip[1:], fingers)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--steps", type=int, default=13_000)
    arguments = parser.parse_args()
    labels = np.load(arguments.work / "labels.npz")
    clips = [(name, focal, labels[name]) for name, focal in zip(labels["clips"], labels["focals"], strict=True)]
    parts = in_parallel(partial(_views, arguments.data, labels["fingers"]), clips, None)
    table = np.concatenate(list(with_progress(parts, "views", len(clips))))
    frames = Views(*(torch.from_numpy(table[name]) for name in Views._fields))

    torch.manual_seed(0)
    finder = Finder().to(memory_format=torch.channels_last)
    matrices, others = ([p for p in finder.parameters() if (p.ndim > 1) == wanted] for wanted in (True, False))
    groups = [{"params": matrices, "weight_decay": 0.05}, {"params": others, "weight_decay": 0}]
    optimiser = torch.optim.AdamW(groups, betas=(0.9, 0.98), fused=True)
    for step in with_progress(range(arguments.steps), "steps", arguments.steps):
        done, batch = step / arguments.steps, batch_of(frames, 24)
        for group in optimiser.param_groups:
            group["lr"] = 2e-3 * min(done / 0.02, 1, (1 - done) / 0.5)
        optimiser.zero_grad()
        loss_of(finder(batch[0].pixels), *batch).backward()
        nn.utils.clip_grad_norm_(finder.parameters(), 2.0)
        optimiser.step()
    save_file({k: v.contiguous() for k, v in finder.state_dict().items()}, arguments.work / "finder.safetensors")
