"""Train the tracker's two networks from labels.py's file, for a set time. It needs a GPU with 60 GB.

python scripts/hand_networks/train.py DATA work/labels.npz work/views work/weights.safetensors --minutes 10
"""

import argparse
import multiprocessing
import time
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np
import torch
from networks import Finder, Reader
from safetensors.torch import load_file, save_file
from spoiling import Views, reframed, spoilt
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy
from views import ABSENT, EXACT, FRAME, ROUGH, TILE, TILE_RADIUS, UNKNOWN, layout, write_views

from handcast.hands.skeleton import BONE_STARTS, MIDDLE_KNUCKLE, WRIST
from handcast.tracking.bundled import READER_SIZE, USUAL_DOUBT
from handcast.tracking.crops import MIDDLE
from handcast.tracking.finder import CELL, FINDER_SIZE, RADIUS

# The bones, and the line from the thumb's tip to the index finger's.
_ENDS, _STARTS = [*range(1, 21), 4, 4], [*BONE_STARTS, 8, 8]
_MIDDLE = MIDDLE.tolist()


def reader_batch(tiles: Views) -> tuple[Views, Tensor, Tensor]:
    like = tiles.reach
    loosely, astray = torch.rand_like(like) < 0.5, torch.rand_like(like) < 0.06
    zoom = RADIUS / TILE_RADIUS * (torch.randn_like(like).clamp(-2.2, 2.2) * torch.where(loosely, 0.22, 0.12)).exp()
    shift = torch.randn(len(like), 2, device=like.device) * torch.where(astray, 0.5, 0.05 + 0.09 * loosely)[:, None]
    roll = torch.randn_like(like) * torch.where(torch.rand_like(like) < 0.08, 3, 0.25)
    return _finished(reframed(tiles, READER_SIZE, zoom, shift, roll), 1.0)


def finder_batch(frames: Views) -> tuple[Views, Tensor, Tensor]:
    like = frames.reach
    zoom, shift = (torch.rand_like(like) * 0.75 - 0.55).exp(), torch.randn(len(like), 2, device=like.device) * 0.16
    shift[:, 1] += 0.1  # Hands are mostly low in the picture.
    return _finished(reframed(frames, FINDER_SIZE, zoom, shift, torch.randn_like(like) * 0.2), 0.35)


def _finished(views: Views, occluder: float) -> tuple[Views, Tensor, Tensor]:
    """With the joints as points from -1 to 1, and the share of each hand that is in the picture."""
    points = views.joints[..., :2] / views.joints[..., 2:].clamp(0.02) / views.reach[:, None, None, None]
    pixels, within = spoilt(views.pixels, points, occluder)
    return views._replace(pixels=pixels), points, (within & (points.abs().amax(-1) < 1)).float().mean(-1)


def reader_losses(answer: Tensor, views: Views, points: Tensor, shown: Tensor) -> dict[str, Tensor]:
    middle = points.new_tensor(_MIDDLE)
    distances = views.joints.norm(dim=-1)
    distance = distances.mean(-1)
    scale = (distance * views.reach[:, None] / RADIUS).log()
    off, labelled = (points * middle[:, None]).sum(-2).norm(dim=-1), views.known >= ROUGH
    present = labelled & (off < 0.6) & (scale.abs() < 0.6) & (shown > 0.3)
    missing = (views.known == ABSENT) | (labelled & ((off > 0.95) | (shown < 0.1)))
    judged = present + missing + 0.15 * (views.known == UNKNOWN)

    errors = answer[..., :63].unflatten(-1, (21, 3)) - torch.cat(
        [points, (distances - distance[..., None])[..., None] / RADIUS], -1
    )
    errors, misplaced = errors * present[..., None, None], (answer[..., 63] - scale).abs() * present
    # A real hand's depths come from the lifter, and are less sure than its place in the picture.
    trust = torch.where(views.known == ROUGH, 0.15, 1)
    depth = trust * torch.where(views.known == EXACT, 1, 0.5)
    axes = torch.stack([trust, trust, depth], -1)[..., None, :]
    own = torch.stack([(errors - errors.mean(-2, keepdim=True)).norm(dim=-1).mean(-1), misplaced], -1).detach()
    doubts = answer[..., 64:66] + USUAL_DOUBT
    count = present.sum() + 1
    return {
        "joints": (errors.abs() * axes).sum() / 21 / count,
        "bones": ((errors[..., _ENDS, :] - errors[..., _STARTS, :]).abs() * axes).sum() / 22 / count,
        "scale": (misplaced * depth).sum() / count,
        "doubt": 0.02 * ((doubts + own * (-doubts).exp()).sum(-1) * present).sum() / count,
        "presence": 0.7 * cross_entropy(answer[..., 66], present.float(), judged),
    }


def finder_losses(answer: Tensor, views: Views, points: Tensor, shown: Tensor) -> dict[str, Tensor]:
    cells, middle = FINDER_SIZE // CELL, points.new_tensor(_MIDDLE)[:, None]
    centres = torch.arange(cells, device=answer.device) + 0.5
    place = ((points * middle).sum(-2) + 1) * cells / 2
    radius = RADIUS / (views.joints[..., 2:] * middle).sum(-2).clamp(0.05) / views.reach[:, None, None] * cells / 2
    offsets = place[..., None, None] - torch.stack(torch.meshgrid(centres, centres, indexing="xy"))
    apart, labelled = offsets.norm(dim=2), (views.known >= ROUGH)[..., None, None]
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
    return {"found": found / count, "placed": (errors * present).sum() / count}


class Learner:
    def __init__(self, network: nn.Module, make_batch, losses, batch: int, rate: float, compiled: bool) -> None:
        self.network, self.batch, self.rate = network, batch, rate
        self.run, self.make_batch, self.losses = (
            torch.compile(f) if compiled else f for f in (network, make_batch, losses)
        )
        matrices = [p for p in network.parameters() if p.ndim > 1]
        others = {"params": [p for p in network.parameters() if p.ndim == 1], "weight_decay": 0}
        self.optimiser = torch.optim.AdamW(
            [{"params": matrices}, others], 0, (0.9, 0.98), weight_decay=0.05, fused=True
        )

    def step(self, views: Views, share: float) -> dict[str, Tensor]:
        """`share` is that of the highest learning rate."""
        rows = torch.randint(len(views.reach), (self.batch,), device=views.reach.device)
        batch = self.make_batch(Views(*(field[rows] for field in views)))
        with torch.autocast(rows.device.type, torch.bfloat16, rows.is_cuda):
            answer = self.run(batch[0].pixels)
        losses = self.losses(answer, *batch)
        self.optimiser.zero_grad()
        sum(losses.values()).backward()
        nn.utils.clip_grad_norm_(self.network.parameters(), 2.0)
        for group in self.optimiser.param_groups:
            group["lr"] = self.rate * share
        self.optimiser.step()
        return {name: loss.detach() for name, loss in losses.items()}


def gathered(parts: list[np.ndarray], device: torch.device) -> Views:
    starts = np.cumsum([0, *map(len, parts)])
    fields = (torch.from_numpy(parts[0][name][:0].copy()) for name in Views._fields)
    views = Views(*(field.new_empty((starts[-1], *field.shape[1:]), device=device) for field in fields))
    for start, part in zip(starts, parts, strict=False):
        for name, field in zip(Views._fields, views, strict=True):
            field[start : start + len(part)] = torch.from_numpy(part[name].copy())
    return views


def _write(clip: str) -> None:
    cv2.setNumThreads(0)
    torch.set_num_threads(1)
    video = arguments.data / clip
    if not (arguments.views / f"{video.stem}.tiles.npy").exists():
        write_views(
            video, focals[clip], labels[clip], labels["fingers"], arguments.renders // len(focals), arguments.views
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "labels", "views", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--renders", type=int, default=160_000)
    parser.add_argument("--batch", type=int, default=768)
    parser.add_argument("--init", type=Path, help="weights to go on from")
    arguments = parser.parse_args()
    labels = dict(np.load(arguments.labels))
    focals = dict(zip(labels["clips"].tolist(), labels["focals"].tolist(), strict=True))
    arguments.views.mkdir(parents=True, exist_ok=True)
    with multiprocessing.get_context("fork").Pool() as pool:
        writing = pool.map_async(_write, focals, 4)
        torch.manual_seed(0)
        torch.backends.cudnn.benchmark = True
        device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        both = nn.ModuleDict({"reader": Reader(), "finder": Finder()}).to(device, memory_format=torch.channels_last)
        reader = Learner(both.reader, reader_batch, reader_losses, arguments.batch, 2e-3, device.type == "cuda")
        finder = Learner(both.finder, finder_batch, finder_losses, arguments.batch // 2, 2e-3, device.type == "cuda")
        # They compile while the views are made.
        for learner, size in ((reader, TILE), (finder, FRAME)):
            learner.step(gathered([np.ones(2, layout(size))], device), 0)
        writing.get()
    if arguments.init:
        both.load_state_dict(load_file(arguments.init))
    tiles, frames = (
        gathered([np.load(path, "r") for path in sorted(arguments.views.glob(f"*.{name}.npy"))], device)
        for name in ("tiles", "frames")
    )
    print(f"{len(tiles.reach)} tiles, {len(frames.reach)} frames", flush=True)
    start, step, reports, recent = time.monotonic(), 0, 1, defaultdict(list)
    while (done := (time.monotonic() - start) / 60 / arguments.minutes) < 1:
        share, step = min(done / 0.03, 1, (1 - done) / 0.75), step + 1
        for name, loss in (reader.step(tiles, share) | (finder.step(frames, share) if step % 2 else {})).items():
            recent[name].append(loss)
        if done > reports / 12.1:
            print(f"step {step}:", *(f"{name} {torch.stack(v).mean():.4f}" for name, v in recent.items()), flush=True)
            reports, recent = reports + 1, defaultdict(list)
    save_file({name: value.half().contiguous() for name, value in both.state_dict().items()}, arguments.out)
