"""The things in one page's 3D view, by name."""

from itertools import count
from typing import Any

import numpy as np
import viser
from numpy import ndarray
from scipy.spatial.transform import Rotation

from handcast.data import Episode
from handcast.hands.registry import drawable_name, hand_model
from handcast.hands.skeleton import SIDES
from handcast.media.overlay import CONTACT_COLOUR

# A page gives a new node the pose of a removed one of its name, so no name is used twice.
_NUMBERS = count()
UNSHADOWED = {"cast_shadow": False, "receive_shadow": False}


class Nodes(dict[str, Any]):
    def __init__(self, client: viser.ClientHandle) -> None:
        self._client, self._root = client, f"/world {next(_NUMBERS)}"

    def show(self, name: str, kind: str, visible: bool, style: dict[str, Any], **state: Any) -> None:
        """Add a node when it is first visible, and from then on send only its state."""
        if (node := self.get(name)) is None:
            if visible:
                path = self._root + f"/{name[1:].replace('/', ' ')} {next(_NUMBERS)}" * bool(name)
                self[name] = getattr(self._client.scene, f"add_{kind}")(path, **style, **state)
            return
        node.visible = visible
        for key, value in state.items() if visible else ():
            setattr(node, key, value)

    def remove(self, prefix: str = "") -> None:
        for name in reversed([name for name in self if name.startswith(prefix)]):
            self.pop(name).remove()

    def show_line(self, name: str, points: ndarray, colour: ndarray, width: float, visible: bool, **state: Any) -> None:
        style, segments = {"colors": rgb(colour), "thickness": width}, np.stack([points[:-1], points[1:]], 1)
        self.show(name, "line_segments", visible, style, points=segments.astype(np.float32), **state)

    def show_hands(self, name: str, episode: Episode, frame: int, shown: bool, colours: ndarray, **state: Any) -> None:
        """A mesh has one colour, so each hand is two: the faces that touch, and the rest."""
        model, shown = hand_model(drawable_name(episode.hand_model)), shown and 0 <= frame < len(episode)
        moment = episode[frame : frame + 1] if shown else None
        skin = model.skin(moment.joints, moment.valid)[0] if moment else np.zeros((2, 0, 3))
        contacts = moment.contacts_for(model.name) if moment else None
        for side, faces in enumerate(model.faces):
            touching = np.zeros(len(faces), bool) if contacts is None else (contacts[0, side][faces] > 0.5).any(-1)
            for part, chosen, colour in (("hand", ~touching, colours[side]), ("contact", touching, CONTACT_COLOUR)):
                visible = bool(moment and moment.valid[0, side] and chosen.any())
                mesh = {"vertices": skin[side], "faces": faces[chosen].astype(np.uint32), "color": rgb(colour)}
                self.show(f"{name}/{SIDES[side]} {part}", "mesh_simple", visible, UNSHADOWED, **mesh, **state)


def placed(pose: ndarray, shift: ndarray | float = 0) -> dict[str, Any]:
    return {"wxyz": Rotation.from_matrix(pose[:3, :3]).as_quat(scalar_first=True), "position": pose[:3, 3] + shift}


def rgb(colour: ndarray) -> tuple[int, ...]:
    return tuple(round(255 * value) for value in colour.tolist())
