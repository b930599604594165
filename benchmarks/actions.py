"""How often a motion model carries a sentence through, verb by verb; or, with no model, how well the rules tell.

python benchmarks/actions.py motion-small --simulated data/simulated-test
python benchmarks/actions.py --simulated data/simulated-test
"""

import argparse
from collections import defaultdict
from dataclasses import replace

import numpy as np
from joblib import Memory

import handcast
from handcast.hands.skeleton import FINGERTIPS, SIDES
from handcast.simulation.actions import ACTIONS
from handcast.simulation.grasps import UP, heading, turn
from handcast.simulation.success import Judge

HORIZON = 180


def first_frame(episode):
    """With none of the labels that tell what follows."""
    hidden = ("point", "point_frame", "destination", "end_frame", "contacts", "object_points", "T_world_object")
    return replace(episode[:1], **dict.fromkeys(hidden))


def score(model, episodes):
    results = defaultdict(list)
    for episode in episodes:
        judge, past = Judge(episode), first_frame(episode)
        alone = model.predict(past, horizon=HORIZON)
        given = model.predict(past, horizon=HORIZON, point=episode.point, destination=episode.destination)
        guessed = model.predict(past, horizon=HORIZON, point=model.guess_point(past))
        futures = alone[0], guessed[0], (alone if alone.target else guessed)[0], given[0], episode[1:]
        results[episode.labels["action"]].append([*map(judge.passes, futures)])
    heads = "Sentence alone", "Its own guess", "That if nothing is found", "Given point and destination", "True motion"
    print("| Verb | Scenes |", *(f"{head} |" for head in heads), "\n" + "|---" * (2 + len(heads)) + "|")
    results["All"] = [row for rows in results.values() for row in rows]
    for verb, rows in results.items():
        print(f"| {verb} | {len(rows)} |", *(f"{share:.0%} |" for share in np.mean(rows, 0)))


def grip(episode):
    """The leading hand, the frame from which it has the thing, and its fingertips' centroid then."""
    side = SIDES.index(episode.labels["hand"])
    frame = 0 if episode.labels["start"] == "holding" else episode.point_frame
    return side, frame, episode.joints[frame, side, FINGERTIPS].mean(0)


def moved_onto(donor, episode):
    """The donor's motion, mirrored, turned and shifted so that the same hand takes hold where the episode's does."""
    (side, frame, tips), (own_side, own_frame, own_tips) = grip(donor), grip(episode)
    mirror, order = ([1, 1, 1], [0, 1]) if side == own_side else ([-1, 1, 1], [1, 0])
    before, after = heading(own_side, tips * mirror), heading(own_side, own_tips)
    rotation = turn(UP, np.arctan2(np.cross(before, after)[2], before @ after))
    joints = ((donor.joints[:, order] - tips) * mirror) @ rotation.T + own_tips
    moved = handcast.Episode(joints, donor.valid[:, order], contacts=donor.contacts[:, order])
    return moved[1 if own_frame else frame + 1 :]


def confusion(episodes):
    """Each scene is judged on its true motion, and on one motion of every other verb."""
    by_verb = {verb: found for verb in ACTIONS if (found := [e for e in episodes if e.labels["action"] == verb])}
    print("| Rule | Scenes | Its true motion passes | Other verbs' motions pass | Of which 10% or more |")
    print("|---|---|---|---|---|")
    totals = []
    for verb, scenes in by_verb.items():
        passed = defaultdict(list)
        for index, episode in enumerate(scenes):
            judge = Judge(episode)
            for other, donors in by_verb.items():
                future = episode[1:] if other == verb else moved_onto(donors[index % len(donors)], episode)
                passed[other].append(judge.passes(future))
        shares = {other: np.mean(results) for other, results in passed.items()}
        totals.append((shares.pop(verb), np.mean(list(shares.values()))))
        confused = ", ".join(f"{other} {share:.0%}" for other, share in shares.items() if share >= 0.1)
        print(f"| {verb} | {len(scenes)} | {totals[-1][0]:.0%} | {totals[-1][1]:.1%} | {confused} |", flush=True)
    own, others = np.mean(totals, 0)
    print(f"| All | {len(episodes)} | {own:.1%} | {others:.1%} | |")


if __name__ == "__main__":
    from grounding import remembering

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?")
    parser.add_argument("--simulated", required=True, help="a data set from `handcast simulate`")
    parser.add_argument("--episodes", type=int, help="only the first so many")
    parser.add_argument("--cache", help="a folder that keeps detections; empty it when their code changes")
    arguments = parser.parse_args()

    chosen = handcast.Dataset(arguments.simulated)[: arguments.episodes]
    if arguments.model:
        score(remembering(handcast.load(arguments.model), Memory(arguments.cache, verbose=0)), chosen)
    else:
        confusion(chosen)
