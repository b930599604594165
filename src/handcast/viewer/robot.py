"""A robot that follows a hand, as meshes and their poses."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
import trimesh
from numpy import ndarray

from handcast.data import Episode
from handcast.geometry import rigid
from handcast.robots import Retargeter

# Metres: the radius of a finger that has no mesh, and the sizes of a gripper's body and of a jaw.
_STICK, _BODY, _JAW = 0.008, (0.03, 0.12, 0.04), (0.02, 0.008, 0.07)
Mesh = tuple[ndarray, ndarray]


class RobotModel:
    """Shared by every page."""

    def __init__(self, retargeter: Retargeter) -> None:
        self.retargeter, self._motion = retargeter, lru_cache(8)(retargeter)
        # For each joint's body, and then the root's.
        self.meshes = self._meshes()

    def _meshes(self) -> list[Mesh | None]:
        if (solver := self.retargeter.solver) is None:
            return [_arrays(trimesh.creation.box(size)) for size in (_JAW, _JAW, _BODY)]
        return [solver.robot.mesh(body) or self._sticks(body) for body in (*range(len(solver.robot.joints)), -1)]

    def poses(self, episode: Episode, frame: int) -> Iterator[ndarray]:
        """Of those meshes, in the world; none where the hand is not there."""
        if not 0 <= frame < len(episode) or not (motion := self._motion(episode)).valid[frame]:
            return iter(())
        if (solver := self.retargeter.solver) is None:
            half = (motion.positions[frame, 0] + _JAW[1]) / 2
            own = rigid(np.eye(3), np.array([[0, -half, -0.025], [0, half, -0.025], [0, 0, -0.08]]))
        else:
            own = solver.robot.poses(solver.robot.free_of(motion.positions[frame, None]))[:, 0]
        return iter(motion.T_world_base[frame] @ own)

    def _sticks(self, body: int) -> Mesh | None:
        """From its origin to each joint on it, or to its tip."""
        solver = self.retargeter.solver
        assert solver is not None
        ends = [joint.T_parent_joint[:3, 3] for joint in solver.robot.joints if joint.parent == body]
        ends += [finger.tip for finger in solver.anatomy.fingers if finger.joints[-1] == body]
        sticks = [trimesh.creation.cylinder(_STICK, segment=[0 * end, end], sections=12) for end in ends if end.any()]
        return _arrays(trimesh.util.concatenate(sticks)) if sticks else None


def _arrays(mesh: Any) -> Mesh:
    return np.asarray(mesh.vertices), np.asarray(mesh.faces)
