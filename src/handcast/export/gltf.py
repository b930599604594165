"""Skinned, animated hands, their camera and the thing that they handle, as binary glTF 2.0: metres, y up."""

import json
import struct
from pathlib import Path
from typing import Any

import numpy as np
from numpy import ndarray
from scipy.spatial.transform import Rotation

from handcast.data import Episode
from handcast.export.rig import Rig, rigs, upright
from handcast.geometry import rigid, unit
from handcast.geometry.cameras import vertical_angle
from handcast.geometry.hulls import face_normals, hull_triangles
from handcast.hands.registry import hand_model
from handcast.hands.skeleton import BONE_STARTS, JOINT_NAMES, JOINTS, PIVOTS
from handcast.hands.template import template
from handcast.media.overlay import HAND_COLOURS, THING_COLOUR

_COMPONENTS = {"float32": 5126, "uint16": 5123}
_TYPES = {1: "SCALAR", 3: "VEC3", 4: "VEC4", 16: "MAT4"}
_VERTICES, _INDICES = 34962, 34963


def write_glb(path: Path, episode: Episode) -> None:
    T_file_world, file = upright(episode), _Document(np.arange(len(episode)) / episode.fps)
    turned = episode.transformed(T_file_world)
    roots = [node for rig in rigs(turned) for node in _add_hand(file, rig)] + [_add_camera(file, turned)]
    if turned.T_world_object is not None and turned.object_points is not None and len(turned.object_points):
        roots.append(_add_thing(file, turned.T_world_object, turned.object_points))
    extras = {"text": episode.text, "source": episode.source, "T_file_world": T_file_world.tolist()}
    file.add("scenes", nodes=roots, extras=extras)
    path.write_bytes(file.packed())


class _Document:
    """glTF's lists, one buffer, and one animation."""

    def __init__(self, times: ndarray) -> None:
        self.lists: dict[str, list[dict[str, Any]]] = {}
        self.buffer, self.channels, self.samplers = bytearray(), list[Any](), list[Any]()
        self.times = self.accessor(times)

    def add(self, kind: str, **fields: Any) -> int:
        self.lists.setdefault(kind, []).append(fields)
        return len(self.lists[kind]) - 1

    def accessor(self, values: ndarray, dtype: str = "float32", **view: int) -> int:
        rows = values.reshape(len(values), -1).astype(np.dtype(dtype).newbyteorder("<"))
        number = self.add("bufferViews", buffer=0, byteOffset=len(self.buffer), byteLength=rows.nbytes, **view)
        self.buffer += rows.tobytes() + bytes(-rows.nbytes % 4)
        layout = {"componentType": _COMPONENTS[dtype], "type": _TYPES[rows.shape[1]], "count": len(rows)}
        return self.add("accessors", bufferView=number, min=rows.min(0).tolist(), max=rows.max(0).tolist(), **layout)

    def animate(self, node: int, path: str, values: ndarray, interpolation: str = "LINEAR") -> None:
        self.channels.append({"sampler": len(self.samplers), "target": {"node": node, "path": path}})
        self.samplers.append({"input": self.times, "output": self.accessor(values), "interpolation": interpolation})

    def moving_node(self, translations: ndarray, rotations: ndarray, **fields: Any) -> int:
        quaternions = Rotation.from_matrix(rotations).as_quat()
        # Some players blend q and −q the long way round.
        quaternions[1:] *= np.where((quaternions[1:] * quaternions[:-1]).sum(-1) < 0, -1, 1).cumprod()[:, None]
        node = self.add("nodes", translation=translations[0].tolist(), rotation=quaternions[0].tolist(), **fields)
        self.animate(node, "translation", translations)
        self.animate(node, "rotation", quaternions)
        return node

    def packed(self) -> bytes:
        self.add("animations", name="hands", channels=self.channels, samplers=self.samplers)
        self.add("buffers", byteLength=len(self.buffer))
        text = json.dumps({"asset": {"version": "2.0", "generator": "handcast"}, "scene": 0} | self.lists).encode()
        chunks = (b"JSON", text + b" " * (-len(text) % 4)), (b"BIN\0", self.buffer)
        body = b"".join(struct.pack("<I4s", len(data), kind) + data for kind, data in chunks)
        return struct.pack("<4sII", b"glTF", 2, 12 + len(body)) + body


def _add_hand(file: _Document, rig: Rig) -> list[int]:
    """Returns the nodes of the wrist and the mesh. The wrist's scale is 0 while the hand is not valid."""
    joints = [
        file.moving_node(rig.translations[:, j], rig.rotations[:, j], name=f"{rig.name}_{JOINT_NAMES[j]}")
        for j in range(JOINTS)
    ]
    for joint, parent in enumerate(BONE_STARTS, 1):
        file.lists["nodes"][joints[parent]].setdefault("children", []).append(joints[joint])
    if not rig.valid.all():
        file.animate(joints[0], "scale", rig.valid[:, None].repeat(3, 1), "STEP")
    unbind = file.accessor(rigid(np.eye(3), -rig.rest).mT)
    skin = file.add("skins", name=rig.name, joints=joints, skeleton=joints[0], inverseBindMatrices=unbind)
    return [joints[0], file.add("nodes", name=f"{rig.name}_hand", mesh=_add_mesh(file, rig), skin=skin)]


def _add_mesh(file: _Document, rig: Rig) -> int:
    from trimesh import Trimesh

    faces, strongest = hand_model().faces[rig.side], np.argsort(-template().weights)[:, :4]
    weights = np.take_along_axis(template().weights, strongest, 1)
    attributes = {
        "POSITION": file.accessor(rig.skin, target=_VERTICES),
        "NORMAL": file.accessor(Trimesh(rig.skin, faces, process=False).vertex_normals, target=_VERTICES),
        "JOINTS_0": file.accessor(np.array(PIVOTS)[strongest] * (weights > 0), "uint16", target=_VERTICES),
        "WEIGHTS_0": file.accessor(weights / weights.sum(1, keepdims=True), target=_VERTICES),
    }
    material = _add_material(file, rig.name, HAND_COLOURS[rig.side])
    indices = file.accessor(faces.ravel(), "uint16", target=_INDICES)
    return file.add(
        "meshes", name=rig.name, primitives=[{"attributes": attributes, "indices": indices, "material": material}]
    )


def _add_thing(file: _Document, poses: ndarray, points: ndarray) -> int:
    triangles = hull_triangles(points)
    # A sliver has no normal.
    triangles = triangles[np.linalg.norm(face_normals(triangles), axis=-1) > 1e-12]
    attributes = {
        "POSITION": file.accessor(triangles.reshape(-1, 3), target=_VERTICES),
        "NORMAL": file.accessor(unit(face_normals(triangles)).repeat(3, 0), target=_VERTICES),
    }
    surface = {"attributes": attributes, "material": _add_material(file, "thing", THING_COLOUR)}
    mesh = file.add("meshes", name="thing", primitives=[surface])
    return file.moving_node(poses[:, :3, 3], poses[:, :3, :3], name="thing", mesh=mesh)


def _add_material(file: _Document, name: str, colour: ndarray) -> int:
    # glTF's colours are linear.
    surface = {"baseColorFactor": [*colour**2.2, 1], "metallicFactor": 0, "roughnessFactor": 0.6}
    return file.add("materials", name=name, pbrMetallicRoughness=surface)


def _add_camera(file: _Document, episode: Episode) -> int:
    """glTF's camera looks along −z, with y up, and has no place for a principal point off the centre."""
    poses, lens = episode.T_world_camera, {}
    if (K := episode.intrinsics) is not None:
        height, width = episode.size or 2 * np.abs(K[1::-1, 2]) + 1
        yfov, aspect = vertical_angle(K, height), width / K[0, 0] / (height / K[1, 1])
        perspective = {"yfov": yfov, "aspectRatio": aspect, "znear": 0.01, "zfar": 100}
        lens["camera"] = file.add("cameras", type="perspective", perspective=perspective)
    return file.moving_node(poses[:, :3, 3], poses[:, :3, :3] * [1, -1, -1], name="camera", **lens)
