"""The head's camera, and the pictures that it takes."""

from dataclasses import replace

import numpy as np
from jaxtyping import Float
from numpy import ndarray
from numpy.random import Generator
from scipy.ndimage import gaussian_filter1d

from handcast.geometry import invert, look_at, project, transform_points, unit
from handcast.geometry.cameras import Intrinsics, Size
from handcast.hands.registry import hand_model
from handcast.media.images import Picture
from handcast.media.raster import Mesh, render
from handcast.simulation.grasps import UP
from handcast.simulation.objects import Body
from handcast.simulation.room import Room, random_light
from handcast.simulation.seat import EDGE, FOREARM
from handcast.simulation.shapes import lathe, merged
from handcast.simulation.take import Take, wander
from handcast.simulation.timeline import Timeline, ease

_SKIN_TONES = np.array([[1.0, 0.82, 0.72], [0.9, 0.67, 0.52], [0.66, 0.44, 0.3], [0.36, 0.23, 0.16]])
_STREAM = lathe(np.array([0.55, 0.8, 1.0]), (0.004, 0), (0.006, 1)).mesh


def head_path(take: Take, line: Timeline, aspect: float, rng: Generator) -> tuple[Float[ndarray, "T 4 4"], float]:
    """`T_world_camera`, and a field of view in degrees that shows every object in a first picture of this width over
    height. The head starts on the middle of them all, so that it does not give the target away, then turns and leans
    toward what the hand is after."""
    frames, eye = len(take.joints), line.seat.eye
    shown = np.stack([body.middle(poses[0]) for body, poses in take.bodies.items()])
    # A hand that holds something is in the picture too, and so, often, is one that is before the person.
    knuckles, holding = take.joints[0, :, 9], take.contacts[0].any(-1)
    ahead = take.present & (unit(knuckles - eye)[:, 1] > 0.5) & (rng.random() < 0.6)
    shown = np.concatenate([shown, take.joints[0, holding, 0], knuckles[ahead]])
    rays = unit(shown - eye)
    middle = unit(rays.min(0) + rays.max(0) + rng.normal(0, 0.06, 3))
    neutral = eye + middle * np.linalg.norm(shown - eye, axis=-1).mean()

    gaze = np.tile(neutral, (frames, 1))
    follow = rng.uniform(0.7, 0.95)
    for frame, subject in sorted(line.glances.items()):
        if isinstance(subject, Body):
            middle = subject.mesh.vertices.mean(0) * [1, 1, 0] + 0.9 * subject.height * UP
            subject = transform_points(take.bodies[subject][frame + 9 :], middle[None])[:, 0]
        gaze[frame + 9 :] = neutral + follow * (subject - neutral)
    turning = gaussian_filter1d(gaze - neutral, 5, axis=0, mode="nearest", truncate=3)
    turning *= ease(np.arange(frames) / 8)[:, None]
    up = UP + np.array([rng.normal(0, 0.04), 0, 0]) + wander(rng, frames, 3, 0.012)
    eyes = eye + turning * [0.15, 0.3, 0.1] + wander(rng, frames, 3, 0.004)
    cameras = look_at(eyes, neutral + turning + wander(rng, frames, 3, 0.005), up)
    reach = np.abs(project(np.eye(3), transform_points(invert(cameras[0]), shown))) * [1, aspect]
    return cameras, max(rng.uniform(65, 105), 2 * np.degrees(np.arctan(reach.max() + 0.12)))


class Film:
    """A take in its room, with its light, skin and sleeves."""

    def __init__(self, take: Take, line: Timeline, room: Room, cameras: ndarray, rng: Generator) -> None:
        self.take, self.streams, self.room, self.views = take, line.streams, room, invert(cameras)
        self.T_world_room = line.seat.T_world_room
        self.light = random_light(rng)
        tone = rng.uniform(0, len(_SKIN_TONES) - 1)
        self.skin = np.array([np.interp(tone, range(len(_SKIN_TONES)), channel) for channel in _SKIN_TONES.T])
        cloth, cuff = rng.uniform(0.1, 0.75, 3), rng.choice([0.04, 0.12, 0.26])
        girth = np.linalg.norm(take.joints[0, 0, 9] - take.joints[0, 0, 0]) / 0.091
        arm = lathe(self.skin, (0.016 * girth, 0.004), (0.023 * girth, 0.025), (0.036, 0.19), (0.037, FOREARM))
        sleeve = lathe(cloth, (0.031 + 0.05 * cuff, cuff), (0.046, FOREARM), (0.03, FOREARM + 0.035))
        self.forearm, self.upper_arm = merged([arm.mesh, sleeve.mesh]), lathe(cloth, (0.045, 0), (0.052, 0.4)).mesh
        self.T_world_forearm = look_at(take.joints[:, :, 0], take.elbows, UP + np.array([0.3, 0, 0]))
        self.T_world_upper_arm = look_at(take.elbows, line.seat.shoulders, np.array([1.0, 0, 0]))
        # Shadows are meshes flattened onto the table along the main lamp's rays.
        lamp = self.light.lamps[0]
        self.flatten = np.eye(4)
        self.flatten[:3, 2], self.flatten[2, 3] = np.eye(3)[2] - lamp / lamp[2], 0.0004
        self.shade = np.full(3, rng.uniform(0.6, 0.8))
        self.flatten = invert(self.T_world_room) @ self.flatten
        # Whatever never moves is placed, and casts its shadow, once.
        self.moving = {body: poses for body, poses in take.bodies.items() if np.ptp(poses, axis=0).any()}
        places = {body: poses[0] for body, poses in take.bodies.items() if body not in self.moving}
        still = merged([replace(b.mesh, vertices=transform_points(T, b.mesh.vertices)) for b, T in places.items()])
        self.scenery = [still, self._shadow(still), *(replace(m, T_world_mesh=self.T_world_room) for m in room.meshes)]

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
        flat, texture = transform_points(T, mesh.vertices), self.room.meshes[0].texture
        flat[:, 1] = np.maximum(flat[:, 1], EDGE)
        return Mesh(
            flat, mesh.faces, self.shade, uv=flat[:, :2].copy(), texture=texture, T_world_mesh=self.T_world_room
        )


def _placed(mesh: Mesh, T_world_mesh: ndarray) -> Mesh:
    return Mesh(mesh.vertices, mesh.faces, mesh.colours, T_world_mesh=T_world_mesh)
