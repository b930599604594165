"""MANO (Romero et al., 2017), from the user's own files. Its licence forbids shipping them."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import roma
import torch
from jaxtyping import Bool, Float
from numpy import ndarray
from scipy.sparse import csc_matrix
from torch import Tensor
from torch.nn.functional import normalize

from handcast.errors import HandcastError, parsing
from handcast.files import PathLike
from handcast.hands.builtin import BuiltinHand, aim_fingers, palm_axes
from handcast.hands.model import Fit, HandModel, HandPose
from handcast.hands.skeleton import BONE_STARTS, KNUCKLES, PIVOTS
from handcast.pickles import Inert, read_pickle

# MANO's 15 finger joints run index, middle, little, ring, thumb. These are their numbers in our order.
_FINGERS = [12, 13, 14, 0, 1, 2, 3, 4, 5, 9, 10, 11, 6, 7, 8]
_TIPS = [744, 320, 443, 554, 671]
# The error in metres of a bone's length that weighs as much as a shape value of 1.
_SHAPE_PRIOR = 0.0005


class Mano(HandModel):
    """Its shape is MANO's 10 values. Without `MANO_LEFT.pkl`, the left hand is the right one mirrored.

    Args:
        folder: Holds `MANO_RIGHT.pkl`, at any depth. By default `HANDCAST_MANO`.
        left_fault: The left file's shape directions have the wrong sign in x, which is mended unless this is
            set. Set it for parameters that were fitted with the fault, as DexYCB's were.
    """

    name, vertex_count = "mano", 778

    def __init__(self, folder: PathLike | None = None, left_fault: bool = False) -> None:
        folder = folder or os.environ.get("HANDCAST_MANO")
        if not folder or not (found := sorted(Path(folder).rglob("MANO_RIGHT.pkl"))):
            raise HandcastError(
                f"found no MANO_RIGHT.pkl{f' in {folder}' if folder else ''}; register at https://mano.is.tue.mpg.de, "
                "download the models, and set HANDCAST_MANO to their folder"
            )
        right, left_path = _arrays(found[0]), found[0].with_name("MANO_LEFT.pkl")
        left = _arrays(left_path) if left_path.exists() else _mirrored(right)
        faulty = np.abs(left["shapedirs"] - right["shapedirs"])[:, 0].sum() < np.abs(right["shapedirs"][:, 0]).sum()
        if faulty != left_fault:
            left["shapedirs"] = left["shapedirs"] * [[-1], [1], [1]]
        self.faces = np.stack([_capped(side["f"].astype(np.int64)) for side in (left, right)])
        with torch.inference_mode(False):
            names = "v_template", "shapedirs", "posedirs", "J_regressor", "weights"
            self._template, self._by_shape, self._by_pose, regressor, weights = (
                torch.tensor(np.stack([left[name], right[name]]), dtype=torch.float32) for name in names
            )
            order = [0, *(joint + 1 for joint in _FINGERS)]
            self._weights, landmarks = weights[..., order], torch.zeros(2, 21, 778)
            landmarks[:, PIVOTS], landmarks[:, 4::4] = regressor[:, order], torch.eye(778)[_TIPS]
            self._mean_joints = landmarks @ self._template
            self._joints_by_shape = torch.einsum("sjv,svxb->sjxb", landmarks, self._by_shape)
            self._mirror, self.mean_shape = torch.tensor([[-1.0, 1, 1], [1, 1, 1]])[:, None], torch.zeros(10)
            # From a wrist's frame to MANO's. For fingers, which are written as for a right hand, a mirror too.
            offsets = self._mean_joints - self._mean_joints[:, :1]
            self._axes = palm_axes(offsets * self._mirror) * self._mirror * self._mirror.mT
            self._finger_axes = (self._axes * self._mirror)[:, None]
            self._limits = BuiltinHand()

    def joints(self, shape: Tensor, pose: HandPose) -> Tensor:
        pivots, tips = self._skinned(shape, pose, _TIPS)
        fingers = torch.cat([pivots[..., 1:, :].unflatten(-2, (5, 3)), tips[..., None, :]], -2)
        return torch.cat([pivots[..., :1, :], fingers.flatten(-3, -2)], -2)

    def vertices(self, shape: Tensor, pose: HandPose) -> Tensor:
        return self._skinned(shape, pose, slice(None))[1]

    def limited(self, fingers: Tensor) -> Tensor:
        return self._limits.limited(fingers)

    def fit(self, joints: Float[Tensor, "*batch T 2 21 3"], valid: Bool[Tensor, "*batch T 2"]) -> Fit:
        joints = joints.where(valid[..., None, None], self._mean_joints.to(joints))
        weights = (valid | ~valid.any(-2, keepdim=True)).to(joints.dtype)[..., None]
        lengths = (_bones(joints).norm(dim=-1) * weights).sum(-3, keepdim=True) / weights.sum(-3, keepdim=True)
        shape = lengths.new_zeros(*lengths.shape[:-1], 10)
        by_shape = _bones(self._joints_by_shape.to(joints).movedim(-1, 1))
        for _ in range(3):  # Gauss-Newton, on the bones' lengths.
            bones = _bones(self._rest(shape))
            jacobian = torch.einsum("...sjx,sbjx->...sjb", normalize(bones, dim=-1), by_shape)
            wanted = (lengths - bones.norm(dim=-1))[..., None] + jacobian @ shape[..., None]
            hessian = jacobian.mT @ jacobian + _SHAPE_PRIOR**2 * torch.eye(10).to(joints)
            shape = torch.linalg.solve(hessian, jacobian.mT @ wanted)[..., 0]

        rest, offsets = self._rest(shape), joints - joints[..., :1, :]
        rest = rest - rest[..., :1, :]
        knuckles = offsets[..., KNUCKLES, :]
        turn = roma.rigid_vectors_registration(rest[..., KNUCKLES, :].expand_as(knuckles), knuckles)
        targets, rest = ((x[..., 1:, :]).unflatten(-2, (5, 4)) for x in (offsets @ turn, rest))
        bones = rest.diff(dim=-2)
        fingers = aim_fingers(rest[..., 0, :], normalize(bones, dim=-1), bones.norm(dim=-1), targets)
        return Fit(shape, self._pose(joints[..., 0, :], turn, fingers))

    def from_parameters(self, values: Float[Tensor, "*batch 2 61"]) -> tuple[Float[Tensor, "*batch 2 10"], HandPose]:
        """From 48 axis-angle values about a flat hand, 10 of shape, and MANO's translation, which is not the wrist."""
        angles, shape, translation = values.split([48, 10, 3], -1)
        turns = roma.rotvec_to_rotmat(angles.unflatten(-1, (16, 3)))
        wrist = translation + self._rest(shape)[..., 0, :]
        return shape, self._pose(wrist, turns[..., 0, :, :], turns[..., 1:, :, :][..., _FINGERS, :, :])

    def to_parameters(self, shape: Tensor, pose: HandPose) -> Float[Tensor, "*batch 2 61"]:
        turn, fingers = self._turns(pose)
        angles = roma.rotmat_to_rotvec(torch.cat([turn[..., None, :, :], fingers[..., np.argsort(_FINGERS), :, :]], -3))
        translation = pose.position - self._rest(shape)[..., 0, :]
        return torch.cat([angles.flatten(-2), shape.expand(*translation.shape[:-1], 10), translation], -1)

    def _pose(self, wrist: Tensor, turn: Tensor, fingers: Tensor) -> HandPose:
        axes = self._finger_axes.to(turn)
        return HandPose(wrist, turn @ self._axes.to(turn), axes.mT @ fingers @ axes)

    def _turns(self, pose: HandPose) -> tuple[Tensor, Tensor]:
        axes = self._finger_axes.to(pose.fingers)
        return pose.rotation @ self._axes.to(axes).mT, axes @ pose.fingers @ axes.mT

    def _rest(self, shape: Tensor) -> Float[Tensor, "*batch 2 21 3"]:
        return self._mean_joints.to(shape) + torch.einsum("sjxb,...sb->...sjx", self._joints_by_shape.to(shape), shape)

    def _skinned(self, shape: Tensor, pose: HandPose, which: list[int] | slice) -> tuple[Tensor, Tensor]:
        """The 16 pivots, and some vertices."""
        (turn, fingers), rest = self._turns(pose), self._rest(shape)[..., PIVOTS, :]
        bends = (fingers - torch.eye(3).to(shape))[..., np.argsort(_FINGERS), :, :].flatten(-3)
        skin = self._template[:, which].to(shape)
        for directions, values in ((self._by_shape, shape), (self._by_pose, bends)):
            skin = skin + torch.einsum("svxb,...sb->...svx", directions[:, which].to(shape), values)
        turns, places = [turn.expand_as(fingers[..., 0, :, :])], [pose.position.expand_as(fingers[..., 0, :, 0])]
        for joint in range(1, 16):
            parent = 0 if joint % 3 == 1 else joint - 1
            bone = rest[..., joint, :] - rest[..., parent, :]
            places.append(places[parent] + (turns[parent] @ bone[..., None])[..., 0])
            turns.append(turns[parent] @ fingers[..., joint - 1, :, :])
        rotations, pivots = torch.stack(turns, -3), torch.stack(places, -2)
        moves = torch.cat([rotations, pivots[..., None] - rotations @ rest[..., None]], -1)
        blend = (self._weights[:, which].to(shape) @ moves.flatten(-2)).unflatten(-1, (3, 4))
        return pivots, (blend[..., :3] * skin[..., None, :]).sum(-1) + blend[..., 3]


def _bones(joints: Tensor) -> Tensor:
    return joints[..., 1:, :] - joints[..., BONE_STARTS, :]


def _arrays(path: Path) -> dict[str, ndarray]:
    shapes = {"v_template": (778, 3), "shapedirs": (778, 3, -1), "posedirs": (778, 3, 135), "J_regressor": (16, 778)}
    shapes |= {"weights": (778, 16), "f": (-1, 3)}
    contents = read_pickle(path)
    with parsing(path, "a MANO model"):
        arrays = {name: _plain(contents[name]).reshape(shape) for name, shape in shapes.items()}
    return arrays | {"shapedirs": arrays["shapedirs"][..., :10]}


def _plain(value: Any) -> ndarray:
    """The array in a SciPy sparse matrix, or in a chumpy value or selection."""
    if not isinstance(value, Inert):
        return np.asarray(value, float)
    state = value.state
    if "indptr" in state:
        matrix = csc_matrix((state["data"], state["indices"], state["indptr"]), (16, 778))
        matrix.check_format()
        return matrix.toarray()
    return _plain(state["a"]).ravel()[state["idxs"]] if "idxs" in state else _plain(state["x"])


def _mirrored(right: dict[str, ndarray]) -> dict[str, ndarray]:
    x = np.array([-1, 1, 1])
    return right | {
        "v_template": right["v_template"] * x,
        "shapedirs": right["shapedirs"] * x[:, None],
        "posedirs": right["posedirs"] * x[:, None] * np.tile(np.outer(x, x).ravel(), 15),
        "f": right["f"][:, ::-1],
    }


def _capped(faces: ndarray) -> ndarray:
    """With a fan of triangles over the open wrist."""
    edges = {(a, b) for face in faces.tolist() for a, b in zip(face, face[1:] + face[:1], strict=True)}
    rim = sorted((a, b) for a, b in edges if (b, a) not in edges)
    return np.array([*faces.tolist(), *((b, a, rim[0][0]) for a, b in rim if rim[0][0] not in (a, b))])
