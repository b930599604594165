"""Train the small hand finder that `evaluate` uses on small video. It sees true frames only.

python scripts/train_finder.py runs/finder data/simulated-train data/hot3d-train
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import torch
from accelerate import Accelerator

import handcast
from handcast.evaluation.boxes import FINDER_FILE, FINDER_KIND, FINDER_SIZE, SmallFinder, known_boxes
from handcast.models.batching import Track, stacked
from handcast.models.checkpoint import MODEL_FILE
from handcast.models.compact.processor import CompactProcessor
from handcast.training.loop import Loop
from handcast.training.presets import RECIPES
from handcast.training.recipes import Schedule, Stage
from handcast.training.sources import hold_out
from handcast.training.task import Task
from handcast.training.world_examples import WorldExamples

RECIPE = RECIPES["world-small"]
PROCESSOR = CompactProcessor(RECIPE.model)


class FinderTask(Task):
    def slimmed(self, episode):
        return episode

    def prepare(self, training, held_out):
        self.examples = {
            name: WorldExamples(parts, PROCESSOR, RECIPE.sampling, augment=False)
            for name, parts in (("train", training), ("check", held_out))
        }

    def blank(self):
        return SmallFinder()

    def initial_weights(self):
        return SmallFinder().state_dict()

    def learner(self, stage):
        return self.network

    def batch(self, stage, seed, rows):
        examples, pictures, boxes = self.examples[stage], [], []
        for rng in (np.random.default_rng([*seed, row]) for row in rows):
            episode = examples.picker.episode(key := examples.picker.pick(rng))
            frame = rng.integers(len(episode), size=1)
            pictures.append(examples.rgb(key, episode, frame, 1)[:3, 0])
            boxes.append(known_boxes(Track.of(episode).at(frame), PROCESSOR.intrinsics(episode), FINDER_SIZE)[0])
        return torch.stack(pictures), stacked(boxes)

    def forward(self, stage, batch, generator):
        (logits, guesses), shown, boxes = self.network(batch[0]), ~batch[1][..., :1].isnan(), batch[1].nan_to_num()
        centres = (boxes[..., None, :2] + boxes[..., None, 2:]) / 2
        near = (-(self.network.cells - centres).square().sum(-1) / 16).softmax(-1) * shown
        place = -(torch.cat([~shown, near], -1) * logits.log_softmax(-1)).sum(-1)
        return {"place": place.mean(), "box": (near * (guesses - boxes[:, :, None]).abs().mean(-1)).sum(-1).mean()}

    def validate(self, stage, rows, generator):
        return {"loss": sum(self.run("check", self.batch("check", [0], rows), generator).values()).item()}

    def facts(self, stage):
        return {"kind": FINDER_KIND}


if __name__ == "__main__":
    run, *data = map(Path, sys.argv[1:])
    task = FinderTask()
    task.prepare(*zip(*(hold_out(handcast.Dataset(path), 0.05) for path in data), strict=True))
    Loop(task, Schedule(stages=(Stage("train", 7000, 24, 5e-3),)), run, Accelerator()).run()
    shutil.copy(run / MODEL_FILE, FINDER_FILE)
