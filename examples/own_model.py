"""Train a small model of your own on a data set, and score it beside the baselines on another.

python examples/own_model.py data/dexycb-train data/dexycb-val
"""

import sys
from itertools import chain, islice, repeat

import rich
import torch
from torch import nn
from torch.utils.data import DataLoader

import handcast


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(14 * 63, 256), nn.GELU(), nn.Linear(256, 30 * 63))

    def forward(self, batch):
        """Each hand by itself: from its last pose and how it got there, to how it goes on."""
        past, last = batch["past"], batch["past"][:, -1:]
        moves = (past - last) * batch["past_valid"][..., None, None]
        ahead = self.layers(torch.cat([20 * moves, 3 * last], 1).transpose(1, 2).flatten(2))
        return last + 0.03 * ahead.unflatten(-1, (30, 21, 3)).transpose(1, 2)


def main(train, test, steps=1000):
    torch.manual_seed(0)
    windows, model = handcast.Windows(train, history=13, horizon=30, frame="camera"), Model()
    loader = DataLoader(windows, batch_size=64, shuffle=True, num_workers=1, persistent_workers=True)
    optimiser = torch.optim.AdamW(model.parameters(), 1e-3)
    for batch in islice(chain.from_iterable(repeat(loader)), int(steps)):
        known = batch["future_valid"] & batch["past_valid"][:, -1:]
        loss = (model(batch) - batch["future"])[known].norm(dim=-1).mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    report = handcast.evaluate(windows.forecaster(model), test, "history", samples=1)
    rich.print(report.table())


if __name__ == "__main__":
    main(*sys.argv[1:])
