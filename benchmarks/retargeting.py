"""Retarget real motion to Allegro and LEAP, beside dex-retargeting 0.5, on one core.

pip install dex-retargeting==0.5.0
OMP_NUM_THREADS=1 python benchmarks/retargeting.py DATA

DATA holds egodex/, manipnet/ and robots/. The methods choose their own scale and wrist, so each one's fingertips are
laid onto the human's by the one similarity that fits best over all frames, and errors are at the human's size.
"""

import sys
import time
from pathlib import Path

import numpy as np
from dex_retargeting.constants import OPERATOR2MANO_RIGHT, HandType, RetargetingType, RobotName, get_default_config_path
from dex_retargeting.retargeting_config import RetargetingConfig

import handcast
from handcast.geometry import invert, transform_points
from handcast.geometry.transforms import fit_similarity
from handcast.hands.skeleton import FINGERTIPS, wrist_poses
from handcast.robots import Retargeter
from handcast.robots.anatomy import tips_at

# Metres between two tips: of a human pinch, and of a robot's that counts as closed.
PINCH = 0.02


def local(episode):
    joints = episode.joints[:, 1].astype(float)
    return transform_points(invert(wrist_poses(joints, 1)), joints)


def estimated_frame(joints):
    """As its example does: x from the middle knuckle to the wrist, and z toward the index."""
    x = joints[0] - joints[9]
    normal = np.cross(joints[5] - joints[0], x)
    x, normal = x / np.linalg.norm(x), normal / np.linalg.norm(normal)
    z = np.cross(x, normal)
    sign = 1 if z @ (joints[5] - joints[9]) >= 0 else -1
    return np.stack([x, sign * normal, sign * z], 1)


def theirs(name, kind, names, filtered):
    path = get_default_config_path(RobotName[name], RetargetingType[kind], HandType.right)
    method = RetargetingConfig.load_from_file(path, {} if filtered else {"low_pass_alpha": 1.0}).build()
    order, (origins, tasks) = [method.joint_names.index(n) for n in names], method.optimizer.target_link_human_indices

    def run(hands):
        method.reset()
        method.filter.reset()
        return np.array([method.retarget(hand[tasks] - hand[origins]) for hand in hands])[:, order]

    def prepared(episode):
        return [hand @ estimated_frame(hand) @ OPERATOR2MANO_RIGHT for hand in local(episode)]

    return prepared, run


def causal(retargeter, episode):
    retargeter.reset()
    return np.concatenate([retargeter.step(episode[t : t + 1]).positions for t in range(len(episode))])


def row(retargeter, episodes, prepared, run):
    inputs, start = [prepared(episode) for episode in episodes], time.perf_counter()
    motions = [run(given) for given in inputs]
    seconds, robot = time.perf_counter() - start, retargeter.solver.robot
    free = [robot.free_of(positions) for positions in motions]
    tips = tips_at(retargeter.solver.anatomy.fingers, robot.poses(every := np.concatenate(free)))
    human = np.concatenate([local(episode)[:, FINGERTIPS[:4]] for episode in episodes])
    similarity = fit_similarity(human.reshape(-1, 3), tips.reshape(-1, 3))
    places = np.linalg.norm(transform_points(np.linalg.inv(similarity), tips) - human, axis=-1)
    own, true = (np.linalg.norm(x[:, 1:] - x[:, :1], axis=-1) for x in (tips, human))
    gaps = np.abs(own * (true * true).sum() / (own * true).sum() - true)
    outside = ((every < robot.lower - 1e-6) | (every > robot.upper + 1e-6)).any(1).mean()
    fast = np.concatenate([(np.abs(np.diff(q, axis=0)) * 30 > robot.speeds + 1e-6).any(1) for q in free]).mean()
    jerk = np.concatenate([np.abs(np.diff(q, 3, 0)).mean(1) for q in free]).mean()
    figures = f"{len(every) / seconds:.0f} | {1000 * gaps.mean():.1f} | {1000 * places.mean():.1f}"
    pinches = f"{(own[true < PINCH] < PINCH).mean():.0%} of {n}" if (n := (true < PINCH).sum()) else "none"
    return f"{figures} | {pinches} | {outside:.0%} | {fast:.1%} | {1000 * jerk:.2f}"


if __name__ == "__main__":
    data = Path(sys.argv[1])
    RetargetingConfig.set_default_urdf_dir(data / "robots")
    sets = {
        "EgoDex": [handcast.read(path) for path in sorted(data.glob("egodex/*/*.hdf5"))],
        "ManipNet": [handcast.read(path, up="y", fps=30) for path in sorted(data.glob("manipnet/val/*.npy"))],
    }
    print("| Robot, motion | Method | Frames a second | Thumb to fingers, mm | Fingertips, mm |", end="")
    print(" Pinches closed | Outside the limits | Too fast | Jerk, mrad |")
    for name in ("allegro", "leap"):
        ours = Retargeter(data / f"robots/{name}_hand/{name}_hand_right.urdf")
        methods = {"Ours": (lambda e: e, lambda e, ours=ours: ours(e).positions)}
        methods["Ours, causal"] = lambda e: e, lambda e, ours=ours: causal(ours, e)
        for kind in ("vector", "dexpilot"):
            methods[kind] = theirs(name, kind, ours.joint_names, True)
            methods[f"{kind}, unfiltered"] = theirs(name, kind, ours.joint_names, False)
        for title, episodes in sets.items():
            whole = [episode for episode in episodes if episode.valid[:, 1].all() and len(episode) > 3]
            for label, method in methods.items():
                print(f"| {name}, {title} | {label} | {row(ours, whole, *method)} |", flush=True)
