"""The network of handcast.tracking.relief.

MediaPipe's landmarks look alike for a real hand and a rendered one, so what is learnt of their depths carries over.
"""

import numpy as np
import torch
from renders import drawn, limb, skin_colours
from torch import nn

from handcast.tracking.crops import MIDDLE, around
from handcast.tracking.mediapipe import MediaPipeDetector, framing
from handcast.tracking.relief import UNIT, described

_SIZE, _WIDTH = 208, 256


def examples(count: int, fingers: np.ndarray, backgrounds: list[np.ndarray], rng: np.random.Generator) -> tuple:
    """Sides, true joints and landmarks, of those renders in which MediaPipe keeps seeing a hand."""
    detector, rows = MediaPipeDetector(), []
    for side in np.arange(count) % 2:
        texture, background = (backgrounds[i] for i in rng.integers(len(backgrounds), size=2))
        own = limb(side, rng.choice(fingers).astype(np.float32), skin_colours(rng), texture, rng)
        crop = around(MIDDLE @ own.joints, 0.17)
        K, R = crop.intrinsics(_SIZE), crop.R_camera_crop
        picture, first = drawn([own], K, R, background, rng), framing(own.joints @ R)
        # The size at which it draws a hand depends on its crop, and settles a little small as a hand is followed.
        hand = detector.measure(picture, K, first._replace(reach=0.92 * first.reach))
        for _ in range(2):
            hand = hand and detector.follow(picture, K, hand.joints)
        if hand:
            rows.append((side, own.joints, hand.joints @ R.T))
    return tuple(map(np.array, zip(*rows, strict=True)))


class Lifter(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.last = nn.Linear(66, _WIDTH), nn.Linear(_WIDTH, 22)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(_WIDTH), nn.Linear(_WIDTH, _WIDTH), nn.GELU(), nn.Linear(_WIDTH, _WIDTH))
            for _ in range(3)
        )

    def forward(self, seen: torch.Tensor) -> torch.Tensor:
        state = self.first(seen)
        for block in self.blocks:
            state = state + block(state)
        return self.last(state)

    def fit(self, sides: np.ndarray, true: np.ndarray, landmarks: np.ndarray, steps: int = 2000) -> "Lifter":
        (seen, radius), distances = described(sides, landmarks), np.linalg.norm(true, axis=-1)
        mean = distances.mean(1, keepdims=True)
        wanted = torch.tensor(np.hstack([(distances - mean) / UNIT, np.log(mean * radius / UNIT)])).float()
        weights, optimiser = torch.tensor([*[1] * 21, 10]), torch.optim.AdamW(self.parameters(), weight_decay=0.1)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 2e-3, total_steps=steps, pct_start=0.1)
        for _ in range(steps):
            rows = torch.randint(len(seen), (128,))
            noisy = torch.from_numpy(seen)[rows] + 0.05 * torch.randn(128, 66)
            optimiser.zero_grad()
            (weights * (self(noisy) - wanted[rows]).abs()).mean().backward()
            optimiser.step()
            schedule.step()
        return self

    @torch.no_grad()
    def answer(self, seen: np.ndarray) -> np.ndarray:
        return self(torch.from_numpy(seen)).numpy()
