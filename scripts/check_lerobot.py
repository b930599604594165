"""Open an exported data set with LeRobot's own reader, in an environment of its own.

python3.12 -m venv /tmp/lerobot && /tmp/lerobot/bin/pip install "lerobot[dataset]"
/tmp/lerobot/bin/python scripts/check_lerobot.py FOLDER
"""

import sys

import torch
from lerobot.datasets.lerobot_dataset import LeRobotDataset

if __name__ == "__main__":
    data = LeRobotDataset("local/handcast", root=sys.argv[1], video_backend="pyav")
    chunks = LeRobotDataset(
        "local/handcast", root=sys.argv[1], delta_timestamps={"action": [0, 1 / data.fps]}, video_backend="pyav"
    )
    ends = [end for row in data.meta.episodes for end in (row["dataset_from_index"], row["dataset_to_index"] - 1)]
    for index in ends:
        frame = data[index]
        assert frame["index"] == index and frame["task"] in data.meta.episodes[int(frame["episode_index"])]["tasks"]
        assert frame["observation.state"].shape == data.meta.stats["action"]["q99"].shape
        assert torch.equal(chunks[index]["action"][0], frame["action"])
        for key in data.meta.video_keys:
            assert frame[key].permute(1, 2, 0).shape == tuple(data.features[key]["shape"])
    print(f"{data.num_episodes} episodes, {len(data)} frames, {data.meta.video_keys}; last task: {frame['task']!r}")
