"""The head's camera, and the pictures that it takes."""

from dataclasses import replace

import numpy as np
from jaxtyping import Float
from numpy import ndarray
from numpy.random import Generator
from scipy.ndimage import gaussian_filter1d

from handcast.geometry import invert, look_at, transform_points
from handcast.geometry.cameras import Intrinsics, Size
from handcast.hands.registry import hand_model
from handcast.media.images import Picture
from handcast.media.raster import Mesh, render
from handcast.simulation.grasps import UP
from handcast.simulation.objects import Body
from handcast.simulation.room import Room, random_light
from handcast.simulation.shapes import lathe, merged
from handcast.simulation.take import FOREARM, SHOULDERS, Take, wander
from handcast.simulation.timeline import Timeline

_SKIN_TONES = np.array([[1.0, 0.82, 0.72], [0.9, 0.67, 0.52], [0.66, 0.44, 0.3], [0.36, 0.23, 0.16]])
_STREAM = lathe(np.array([0.55, 0.8, 1.0]), (0.004, 0), (0.006, 1)).mesh


def head_path(take: Take, line: Timeline, rng: Generator) -> Float[ndarray, "T 4 4"]:
    """`T_world_camera`. The head starts on the middle of the table, so that the first picture does not give the
    target away, then turns and leans toward what the hand is after."""
    frames = len(take.joints)
    neutral = line.first_sight + rng.normal(0, 0.02, 3)
    gaze = np.tile(neutral, (frames, 1))
    follow = rng.uniform(0.7, 0.95)
    for frame, subject in sorted(line.glances.items()):
        if isinstance(subject, Body):
            poses = take.bodies[subject][frame + 9 :]
            subject = poses[:, :3, 3] + 0.9 * subject.height * poses[:, :3, 2]
        gaze[frame + 9 :] = neutral + follow * (subject - neutral)
    gaze = gaussian_filter1d(gaze, 5, axis=0, mode="nearest", truncate=3)
    eye = rng.uniform([-0.04, -0.04, 0.33], [0.04, 0.04, 0.42]) + (gaze - neutral) * [0.15, 0.3, 0.1]
    up = UP + np.array([rng.normal(0, 0.03), 0, 0]) + wander(rng, frames, 3, 0.012)
    return look_at(eye + wander(rng, frames, 3, 0.004), gaze + wander(rng, frames, 3, 0.005), up)


class Film:
    """A take in its room, with its light, skin and sleeves."""

    def __init__(self, take: Take, streams: dict[int, ndarray], room: Room, cameras: ndarray, rng: Generator) -> None:
        self.take, self.streams, self.room, self.views = take, streams, room, invert(cameras)
        self.light = random_light(rng)
        tone = rng.uniform(0, len(_SKIN_TONES) - 1)
        self.skin = np.array([np.interp(tone, range(len(_SKIN_TONES)), channel) for channel in _SKIN_TONES.T])
        cloth, cuff = rng.uniform(0.1, 0.75, 3), rng.choice([0.04, 0.12, 0.26])
        girth = np.linalg.norm(take.joints[0, 0, 9] - take.joints[0, 0, 0]) / 0.091
        arm = lathe(self.skin, (0.016 * girth, 0.004), (0.023 * girth, 0.025), (0.036, 0.19), (0.037, FOREARM))
        sleeve = lathe(cloth, (0.031 + 0.05 * cuff, cuff), (0.046, FOREARM), (0.03, FOREARM + 0.035))
        self.forearm, self.upper_arm = merged([arm.mesh, sleeve.mesh]), lathe(cloth, (0.045, 0), (0.052, 0.4)).mesh
        self.T_world_forearm = look_at(take.joints[:, :, 0], take.elbows, UP + np.array([0.3, 0, 0]))
        self.T_world_upper_arm = look_at(take.elbows, SHOULDERS, np.array([1.0, 0, 0]))
        # Shadows are meshes flattened onto the table along the main lamp's rays.
        lamp = self.light.lamps[0]
        self.flatten = np.eye(4)
        self.flatten[:3, 2], self.flatten[2, 3] = np.eye(3)[2] - lamp / lamp[2], 0.0004
        self.shade = np.full(3, rng.uniform(0.6, 0.8))
        # Whatever never moves is placed, and casts its shadow, once.
        self.moving = {body: poses for body, poses in take.bodies.items() if np.ptp(poses, axis=0).any()}
        places = {body: poses[0] for body, poses in take.bodies.items() if body not in self.moving}
        still = merged([replace(b.mesh, vertices=transform_points(T, b.mesh.vertices)) for b, T in places.items()])
        self.scenery = [still, self._shadow(still), *room.meshes]

    def picture(self, frame: int, K: Intrinsics, size: Size, hands: bool = True) -> Picture:
        take, faces = self.take, hand_model().faces
        sides = np.flatnonzero(take.present & hands)
        meshes = [Mesh(take.skin[frame, side], faces[side], self.skin) for side in sides]
        meshes += [_placed(body.mesh, poses[frame]) for body, poses in self.moving.items()]
        meshes += [_placed(self.forearm, self.T_world_forearm[frame, side]) for side in sides]
        shadows = [self._shadow(mesh) for mesh in meshes]
        meshes += [_placed(self.upper_arm, self.T_world_upper_arm[frame, side]) for side in sides]
        if (top := self.streams.get(frame)) is not None:
            meshes.append(replace(_STREAM, vertices=_STREAM.vertices * [1, 1, top[2] - 0.01] + [top[0], top[1], 0.01]))
        return render(meshes + shadows + self.scenery, K, size, self.views[frame], self.light).colour

    def _shadow(self, mesh: Mesh) -> Mesh:
        T = self.flatten if mesh.T_world_mesh is None else self.flatten @ mesh.T_world_mesh
        flat, table = transform_points(T, mesh.vertices), self.room.table
        flat[:, 1] = np.maximum(flat[:, 1], table.centre[1] - table.half[1])
        return Mesh(flat, mesh.faces, self.shade, uv=flat[:, :2].copy(), texture=self.room.meshes[0].texture)


def _placed(mesh: Mesh, T_world_mesh: ndarray) -> Mesh:
    return Mesh(mesh.vertices, mesh.faces, mesh.colours, T_world_mesh=T_world_mesh)
