"""A robot's tree and limits from its URDF, and its links' poses for many frames at once."""

from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
from jaxtyping import Float
from numpy import ndarray

from handcast.errors import HandcastError, naming, parsing
from handcast.files import PathLike, require_file
from handcast.geometry import unit

_MOST_BYTES, _MOST_JOINTS = 16 * 2**20, 1000
_MOVING = "revolute", "continuous", "prismatic"


class Joint(NamedTuple):
    """One that moves. A body is its child link, with all that is fixed to that."""

    name: str
    # The number of the joint that moves the body which it is on; -1 for the root's.
    parent: int
    T_parent_joint: Float[ndarray, "4 4"]
    axis: Float[ndarray, "3"]
    slides: bool


class Robot:
    """Its joints' positions are `free @ coupling + offsets`: a mimic joint follows a free one."""

    def __init__(self, path: PathLike) -> None:
        import yourdfpy

        self.path = require_file(path)
        if self.path.stat().st_size > _MOST_BYTES:
            raise HandcastError(f"{path} is over the limit of {_MOST_BYTES >> 20} MiB; give a URDF file")
        with naming(path), parsing(path, "a URDF", ElementTree.ParseError):
            # yourdfpy would read on past a fault, and leave a part of the robot out.
            if ElementTree.parse(self.path).getroot().tag != "robot":
                raise HandcastError("it is not a URDF, whose outer element is <robot>; convert it")
            if b"<xacro:" in self.path.read_bytes():
                raise HandcastError("it has xacro macros; expand them with `xacro` first")
            self._described = yourdfpy.URDF.load(str(self.path), build_scene_graph=False, load_meshes=False).robot
            self._couple(self._walk())

    def poses(self, free: Float[ndarray, "T free"]) -> Float[ndarray, "bodies+1 T 4 4"]:
        """Of each joint's body in the root's frame. The last is the root's own, so -1 finds it."""
        positions = self.positions(free).T
        waves = np.stack([np.ones_like(positions), np.sin(positions), 1 - np.cos(positions), positions], -1)
        steps = (waves @ self._terms).reshape(*positions.shape, 4, 4)
        poses = np.empty((len(self.joints) + 1, len(free), 4, 4))
        poses[-1] = np.eye(4)
        for number, joint in enumerate(self.joints):
            np.matmul(poses[joint.parent], steps[number], out=poses[number])
        return poses

    def positions(self, free: Float[ndarray, "*T free"]) -> Float[ndarray, "*T joints"]:
        return free @ self.coupling + self.offsets

    def free_of(self, listed: Float[ndarray, "T joints"]) -> Float[ndarray, "T free"]:
        """From the positions of all joints, in the file's order."""
        return (listed[:, np.argsort(self.listed)] - self.offsets) @ np.linalg.pinv(self.coupling)

    def chain(self, body: int) -> list[int]:
        """The joints from the root to a body."""
        chain: list[int] = []
        while body >= 0:
            chain, body = [body, *chain], self.joints[body].parent
        return chain

    def link(self, name: str) -> tuple[int, Float[ndarray, "4 4"]]:
        """Its body, and its pose in that."""
        if name not in self.links:
            raise HandcastError(f"{self.path} has no link {name}; choose from {', '.join(self.links)}")
        return self.links[name]

    def mesh(self, body: int) -> tuple[Float[ndarray, "V 3"], ndarray] | None:
        """What a body looks like, in its own frame. A link whose mesh is missing shows its collision shapes."""
        import trimesh

        parts = []
        for link in (link for link in self._described.links if self.links[link.name][0] == body):
            own = [*filter(None, map(self._shape, link.visuals))] or [*filter(None, map(self._shape, link.collisions))]
            parts += [part.apply_transform(self.links[link.name][1]) for part in own]
        whole: Any = trimesh.util.concatenate(parts) if parts else None
        return None if whole is None else (np.asarray(whole.vertices), np.asarray(whole.faces))

    def _shape(self, element: Any) -> Any:
        import trimesh

        shape, made = element.geometry, None
        if shape.box is not None:
            made = trimesh.creation.box(shape.box.size)
        elif shape.cylinder is not None:
            made = trimesh.creation.cylinder(shape.cylinder.radius, shape.cylinder.length)
        elif shape.sphere is not None:
            made = trimesh.creation.icosphere(2, shape.sphere.radius)
        elif shape.mesh is not None and (file := self._mesh_file(shape.mesh.filename)):
            with parsing(file, "a mesh", NotImplementedError):
                made = trimesh.load_mesh(file, skip_materials=True, process=False)
            made.apply_scale(1 if shape.mesh.scale is None else shape.mesh.scale)
        return made if made is None or element.origin is None else made.apply_transform(element.origin)

    def _mesh_file(self, name: str) -> Path | None:
        """A package is looked for in the folders around the URDF."""
        parts = Path(name.removeprefix("package://").removeprefix("file://")).parts
        folders = self.path.resolve().parents[:3]
        places = (folder.joinpath(*parts[skipped:]) for skipped in (0, 1) for folder in folders)
        return next((place for place in places if place.is_file() and place.stat().st_size), None)

    def _walk(self) -> list[Any]:
        """Fill in `joints` and `links`, parents first. Returns the descriptions of those joints."""
        described, names = self._described.joints, {link.name for link in self._described.links}
        children = [joint.child for joint in described]
        if len(described) > _MOST_JOINTS:
            raise HandcastError(f"it is over the limit of {_MOST_JOINTS} joints; give a hand alone")
        if len(roots := names - set(children)) != 1 or len(set(children)) < len(children):
            raise HandcastError("its links do not form one tree; give each but the root one parent")
        self.joints: list[Joint] = []
        self.links, moving, waiting = {min(roots): (-1, np.eye(4))}, list[Any](), [min(roots)]
        while waiting:
            parent = waiting.pop()
            for joint in (joint for joint in described if joint.parent == parent):
                body, pose = self.links[parent]
                pose = pose if joint.origin is None else pose @ joint.origin
                if joint.type in _MOVING:
                    if not np.linalg.norm(axis := np.array([1.0, 0, 0]) if joint.axis is None else joint.axis):
                        raise HandcastError(f"its joint {joint.name} has an axis of no length; mend it")
                    self.joints.append(Joint(joint.name, body, pose, unit(axis), joint.type == "prismatic"))
                    body, pose, moving = len(moving), np.eye(4), [*moving, joint]
                self.links[joint.child] = body, pose
                waiting.append(joint.child)
        if set(self.links) != names or not moving:
            raise HandcastError("it has no joint that moves, or one that names a link which is not there; mend it")
        # The order of the file, which is the one that users know.
        self.listed = np.argsort([[joint.name for joint in described].index(joint.name) for joint in moving])
        self._terms = np.array([joint.T_parent_joint @ _terms(joint) for joint in self.joints]).reshape(-1, 4, 16)
        return moving

    def _couple(self, moving: list[Any]) -> None:
        """A free joint takes on the limits of all that follow it."""
        by_name, free = {joint.name: joint for joint in moving}, [joint.name for joint in moving if not joint.mimic]
        self.coupling, self.offsets = np.zeros((len(free), len(moving))), np.zeros(len(moving))
        self.lower, self.upper, self.speeds = np.outer([-1, 1, 1], np.full(len(free), np.inf))
        for number, joint in enumerate(moving):
            leader, factor, followed = joint, 1.0, 0
            while mimic := leader.mimic:
                if mimic.joint not in by_name or (followed := followed + 1) > len(moving):
                    raise HandcastError(f"its joint {joint.name} mimics no free joint; mend it")
                self.offsets[number] += factor * (mimic.offset or 0)
                leader, factor = by_name[mimic.joint], factor * (1 if mimic.multiplier is None else mimic.multiplier)
            self.coupling[row := free.index(leader.name), number] = factor
            if (limit := joint.limit) is None or not factor:
                continue
            if joint.type != "continuous" and (limit.lower is not None or limit.upper is not None):
                low, high = sorted((np.array([limit.lower or 0, limit.upper or 0]) - self.offsets[number]) / factor)
                self.lower[row], self.upper[row] = max(self.lower[row], low), min(self.upper[row], high)
            # Exporters write 0 for a speed that nobody gave.
            self.speeds[row] = min(self.speeds[row], (limit.velocity or np.inf) / abs(factor))
        for row in np.flatnonzero(self.lower > self.upper).tolist():
            raise HandcastError(f"no position of {free[row]} keeps the joints that mimic it within their limits")


def _terms(joint: Joint) -> Float[ndarray, "4 4 4"]:
    """The joint's motion is the sum of these, times 1, sin q, 1 − cos q and q (Rodrigues)."""
    terms = np.zeros((4, 4, 4))
    terms[0] = np.eye(4)
    if joint.slides:
        terms[3, :3, 3] = joint.axis
    else:
        terms[1, :3, :3] = np.cross(np.eye(3), joint.axis)
        terms[2] = terms[1] @ terms[1]
    return terms
