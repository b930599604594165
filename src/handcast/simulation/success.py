"""Whether a forecast of a simulated scene does what its sentence asks. docs/simulator.md states the rules."""

from collections.abc import Callable

import numpy as np
from numpy import ndarray

from handcast.data import Episode
from handcast.geometry import transform_points, unit
from handcast.hands.skeleton import FINGERTIPS, SIDES
from handcast.simulation.episodes import restage
from handcast.simulation.grasps import UP
from handcast.simulation.handling import Handling, touching
from handcast.simulation.objects import Thing
from handcast.simulation.working import twist_sense

# Metres: how near a fingertip must come to a thing, and by how much a hand that grips must close.
_NEAR, _CLOSING = 0.04, 0.015
# A hand has a thing once it has stopped on it, or this many frames after it came to it.
_SETTLING = 8


def succeeds(episode: Episode, future: Episode) -> bool:
    """Whether `future`, the frames that follow a simulated episode's first, carries out its sentence.

    Only its joints, `valid` and contacts count. To judge many forecasts of one episode, keep a `Judge`.
    """
    return Judge(episode).passes(future)


class Judge:
    """A simulated episode's scene as it starts."""

    def __init__(self, episode: Episode) -> None:
        self.line, self.cast, _, take = restage(episode)
        self.action = episode.labels["action"]
        self.poses = {body: poses[0] for body, poses in take.bodies.items()}
        self.target, self.other = self.poses[self.cast.target.body], self.poses[self.cast.other.body]
        is_bound = self.cast.held or f"{SIDES[self.cast.side]} hand" in episode.text
        self.sides = [self.cast.side] if is_bound else [0, 1]

    def passes(self, future: Episode) -> bool:
        hands = (self.handling(future, side) for side in self.sides)
        return any(hand is not None and RULES[self.action](self, hand) for hand in hands)

    def handling(self, future: Episode, side: int) -> Handling | None:
        """None unless this hand touches the named thing."""
        touches, tips = touching(future, side) & future.valid[:, side], future.joints[:, side, FINGERTIPS]
        if self.cast.held:
            return Handling(future, side, int(touches.argmax())) if touches[:3].any() else None
        own, *others = (self.gaps(thing, tips) for thing in self.line.things)
        if not (at_it := touches & (own < _NEAR) & (own < np.min(others, 0))).any():
            return None
        first = int(at_it.argmax())
        speeds = np.linalg.norm(np.diff(future.joints[:, side, 0], axis=0), axis=-1)
        for _ in range(_SETTLING):
            if first + 1 < len(speeds) and touches[first + 1] and speeds[first + 1] < speeds[first]:
                first += 1
        return Handling(future, side, first)

    def gaps(self, thing: Thing, points: ndarray) -> ndarray:
        """From each set of points to a thing's surface."""
        return np.min([body.distance(self.poses[body], points).min(-1) for body in thing.bodies], 0)

    def grips(self, hand: Handling) -> bool:
        return self.cast.held or hand.closing > _CLOSING

    def bases(self, hand: Handling) -> ndarray:
        """Where the target stands in each frame."""
        return self.target[:3, 3] + hand.moves

    def from_other(self, points: ndarray) -> ndarray:
        """Level distances from the other object's axis."""
        return np.linalg.norm((points - self.other[:3, 3])[..., :2], axis=-1)


def _pick_up(scene: Judge, hand: Handling) -> bool:
    return scene.grips(hand) and hand.keeps and hand.moves[-1, 2] > 0.08 and hand.is_direct and hand.tilts.max() < 45


def _sets_down(scene: Judge, hand: Handling, below: float) -> bool:
    carries = scene.grips(hand) and hand.unbroken and (scene.cast.held or hand.moves[:, 2].max() > 0.03)
    return carries and hand.lets_go and -0.05 < scene.bases(hand)[-1, 2] < below and hand.tilts.max() < 45


def _put_down(scene: Judge, hand: Handling) -> bool:
    if "{1}" in scene.cast.wording:
        return _move_next_to(scene, hand)
    on_table = scene.line.seat.inside_table(scene.bases(hand)[-1]) > 0
    return bool(_sets_down(scene, hand, 0.04) and on_table and hand.moves[-1, 2] < -0.02)


def _move_next_to(scene: Judge, hand: Handling) -> bool:
    away, radius = scene.from_other(scene.bases(hand)[-1]), scene.cast.other.radius
    return bool(_sets_down(scene, hand, 0.05) and 0.7 * radius < away < radius + scene.cast.target.radius + 0.1)


def _place_in(scene: Judge, hand: Handling) -> bool:
    container = scene.cast.other.body
    inside = scene.from_other(scene.bases(hand)[-1]) < np.abs(container.mesh.vertices[:, 1]).max()
    return _sets_down(scene, hand, container.height + 0.05) and inside


def _slides(hand: Handling, direction: ndarray) -> bool:
    along = hand.moves[-1] @ direction
    return (
        along > max(0.06, 0.7 * np.linalg.norm(hand.moves[-1])) and np.ptp(hand.moves[:, 2]) < 0.04 and hand.is_direct
    )


def _push(scene: Judge, hand: Handling) -> bool:
    return _slides(hand, unit(unit(scene.target[:3, 3] * [1, 1, 0]) + np.array([0, 1, 0])))


def _open_drawer(scene: Judge, hand: Handling) -> bool:
    return scene.grips(hand) and _slides(hand, -scene.target[:3, 1])


def _close_drawer(scene: Judge, hand: Handling) -> bool:
    return _slides(hand, scene.target[:3, 1])


def _press(scene: Judge, hand: Handling) -> bool:
    return hand.lets_go and np.linalg.norm(hand.moves[:, :2], axis=-1).max() < 0.04 and np.abs(hand.yaws).max() < 20


def _pour(scene: Judge, hand: Handling) -> bool:
    vessel = scene.cast.other.body
    mouth = hand.carried(transform_points(scene.target, scene.cast.target.body.height * UP[None]))[:, 0]
    over = (scene.from_other(mouth) < vessel.radius + 0.08) & (mouth[:, 2] > vessel.height - 0.05)
    return bool(scene.grips(hand) and hand.unbroken and (over & (hand.tilts > 60)).any())


def _stir(scene: Judge, hand: Handling) -> bool:
    over = np.linalg.norm((hand.tips - scene.target[:3, 3])[:, :2], axis=-1) < scene.cast.target.body.radius + 0.08
    return scene.grips(hand) and hand.unbroken and all(over[at].sum() >= 3 for at in hand.level_reversals(0.02))


def _shake(scene: Judge, hand: Handling) -> bool:
    aloft = scene.bases(hand)[:, 2] > 0.02
    return scene.grips(hand) and hand.unbroken and aloft[hand.reversals(UP, 0.03)].sum() >= 4


def _turn_in_place(hand: Handling) -> float:
    """The sense of the first turn by 25° that comes before the fingertips stray by 5 cm, or 0."""
    in_place = np.maximum.accumulate(np.linalg.norm(hand.moves, axis=-1)) < 0.05
    return next(iter(np.sign(hand.yaws[in_place & (np.abs(hand.yaws) > 25)])), 0)


def _twist(scene: Judge, hand: Handling) -> bool:
    senses = [twist_sense(scene.cast)] if "clockwise" in scene.cast.wording else [-1, 1]
    return bool(scene.grips(hand) and _turn_in_place(hand) in senses and np.linalg.norm(hand.moves[-1]) < 0.07)


def _unscrew(scene: Judge, hand: Handling) -> bool:
    steadied = scene.handling(hand.future, 1 - hand.side) is not None
    return bool(scene.grips(hand) and steadied and _turn_in_place(hand) > 0 and np.linalg.norm(hand.moves[-1]) > 0.07)


def _hand_over(scene: Judge, hand: Handling) -> bool:
    body, taker = scene.cast.target.body, 1 - hand.side
    surface = hand.carried(transform_points(scene.target, body.outline))[-1]
    gap = np.linalg.norm(hand.future.joints[hand.last, taker, FINGERTIPS][:, None] - surface, axis=-1).min()
    taken = gap < 2 * _NEAR and touching(hand.future, taker)[hand.last + 1 :].all()
    return bool(scene.grips(hand) and hand.moves[:, 2].max() > 0.03 and hand.unbroken and hand.lets_go and taken)


def _swings(scene: Judge, hand: Handling, sense: int) -> bool:
    rise, back = sense * hand.moves[-1, 2], sense * hand.moves[-1] @ scene.target[:3, 1]
    return rise > 0.08 and back > 0.04 and hand.is_direct and hand.lets_go


def _wipe(scene: Judge, hand: Handling) -> bool:
    surface, bases = scene.cast.other, scene.bases(hand)
    on_it = scene.from_other(bases) < surface.radius + 0.05
    on_it = scene.line.seat.inside_table(bases) > 0 if surface.kind == "table" else on_it
    on_it &= np.abs(bases[:, 2] - surface.body.height) < 0.05
    return scene.grips(hand) and hand.unbroken and any(on_it[at].sum() >= 4 for at in hand.level_reversals(0.04))


def _cut(scene: Judge, hand: Handling) -> bool:
    knife = hand.carried(transform_points(scene.target, scene.cast.target.body.outline))
    at_it = scene.gaps(scene.cast.other, knife) < _NEAR
    heights = (hand.tips[at, 2][at_it[at]] for at in hand.level_reversals(0.02))
    return scene.grips(hand) and hand.unbroken and any(len(z) >= 4 and z[-4:].min() < z[0] - 0.01 for z in heights)


RULES: dict[str, Callable[[Judge, Handling], bool]] = {
    "pick up": _pick_up,
    "put down": _put_down,
    "move next to": _move_next_to,
    "push": _push,
    "press": _press,
    "pour": _pour,
    "stir": _stir,
    "shake": _shake,
    "twist": _twist,
    "hand over": _hand_over,
    "unscrew": _unscrew,
    "open lid": lambda scene, hand: _swings(scene, hand, 1),
    "close lid": lambda scene, hand: _swings(scene, hand, -1),
    "open drawer": _open_drawer,
    "close drawer": _close_drawer,
    "wipe": _wipe,
    "cut": _cut,
    "place in": _place_in,
}
