"""What the 3D view shows of one recording and its forecast, at one frame."""

from collections.abc import Callable, Iterator
from itertools import islice, zip_longest
from typing import Any

import numpy as np
import viser
from numpy import ndarray
from scipy.spatial.transform import Rotation

from handcast.data import Episode, Prediction
from handcast.export.rig import upright
from handcast.geometry import invert, project, transform_points, unit, unproject
from handcast.geometry.cameras import BLANK_SIZE, known_or_guessed, vertical_angle
from handcast.geometry.hulls import hull_triangles
from handcast.hands.registry import drawable_name, hand_model
from handcast.hands.skeleton import FINGERTIPS, SIDES
from handcast.media.images import Picture, fit_within
from handcast.media.overlay import CONTACT_COLOUR, HAND_COLOURS, THING_COLOUR
from handcast.viewer.robot import RobotModel

_TRUE_COLOURS = np.array([[0.45, 0.85, 0.5]] * 2)
_LONGEST_SIDE = 720
# A frame that is further ahead than this is sought, and not decoded up to.
_NEAR_FRAMES = 30
MOST_SAMPLES = 10


class Scene:
    """`on_click` is given the pixel of the recording's picture that was clicked."""

    def __init__(
        self,
        client: viser.ClientHandle,
        recording: Episode,
        on_click: Callable[[ndarray], None],
        robot: RobotModel | None,
    ) -> None:
        self._robot = robot
        self._client, self.recording, self._on_click = client, recording, on_click
        self.forecast: Prediction | None = None
        # The last frame that the forecast observed.
        self.now = 0
        self._samples: list[Episode] = []
        # The corners of each face of the forecast's thing, in its own frame.
        self._thing: ndarray | None = None
        self._size = recording.size or BLANK_SIZE
        self.intrinsics = known_or_guessed(recording.intrinsics, self._size)
        self._nodes: dict[str, Any] = {}
        self._decoded: tuple[int, Picture, Iterator[Picture]] | None = None
        self._view, self._following = recording.T_world_camera[0], False
        # The picture hangs behind the hands.
        depths = transform_points(invert(recording.T_world_camera), recording.joints[:, :, 12])[recording.valid, 2]
        self._depth = max(0.8, depths.max(initial=0) + 0.2)
        # Everything hangs from a turned frame. viser's own setting for up takes effect later than a move of its camera.
        self._stand = Rotation.from_euler("x", 90, degrees=True) * Rotation.from_matrix(upright(recording)[:3, :3])
        self._show("", "frame", True, {"show_axes": False}, wxyz=self._stand.as_quat(scalar_first=True))

    @property
    def loop(self) -> tuple[int, int]:
        """The first and the last frame to play: the forecast's, if there is one."""
        if self.forecast is None:
            return 0, len(self.recording) - 1
        return self.now, self.now + int(self.forecast.joints.shape[1] * self.recording.fps / self.forecast.fps)

    def clear(self) -> None:
        for node in reversed(self._nodes.values()):
            node.remove()
        self._nodes.clear()

    def set_forecast(self, forecast: Prediction, now: int) -> None:
        for name in [name for name in self._nodes if name.startswith("/sample")]:
            self._nodes.pop(name).remove()
        self.forecast, self.now, self._samples = forecast, now, list(islice(forecast, MOST_SAMPLES))
        self._thing = None if forecast.object_points is None else hull_triangles(forecast.object_points).reshape(-1, 3)

    def mark(self, point: ndarray | None) -> None:
        position = np.zeros(3) if point is None else point
        self._show(
            "/point",
            "icosphere",
            point is not None,
            {"radius": 0.012, "color": _rgb(CONTACT_COLOUR)},
            position=position,
        )

    def look(self, through_camera: bool) -> None:
        """From the recording's camera, which it then follows; or from behind that and above."""
        self._following, self._nodes["/camera"].visible = through_camera, not through_camera
        (right, down, ahead, eye), camera = self._stand.apply(self._view[:3].T.astype(float)), self._client.camera
        with self._client.atomic():
            camera.position = eye if through_camera else eye - 0.3 * ahead - 0.12 * down + 0.18 * right
            camera.look_at = eye + 0.6 * self._depth * ahead
            camera.up_direction = -down if through_camera else (0, 0, 1)
            camera.fov = max(1.0, 1.05 * vertical_angle(self.intrinsics, self._size[0]))

    def draw(self, frame: int, samples: int, truth: bool, apart: float, aside: float) -> None:
        """After `now` the recording is the true future. The samples are `apart`, and the robot `aside`, in metres."""
        recording, last = self.recording, min(frame, len(self.recording) - 1)
        step = round((frame - self.now) * self.forecast.fps / recording.fps) - 1 if self.forecast else -1
        self._draw_hands("/recorded", recording, frame, truth or step < 0, HAND_COLOURS if step < 0 else _TRUE_COLOURS)
        if (surface := recording.object_at(last)) is not None:
            self._show(
                "/object",
                "point_cloud",
                True,
                {"colors": (200, 200, 200), "point_size": 0.003, "precision": "float32"},
                points=surface,
            )
        right = unit(recording.T_world_camera[self.now, :3, 0])
        for k, sample in enumerate(self._samples):
            shift, shown = apart * (k // 2 + 1) * (-1) ** k * right, k < samples
            self._draw_hands(f"/sample {k}", sample, step, shown, HAND_COLOURS, shift, faint=k > 0)
            self._draw_thing(f"/sample {k}/thing", sample, step, shown, shift, faint=k > 0)
            for side in np.flatnonzero(sample.valid.all(0)) if len(sample) > 1 else ():
                path = sample.joints[:, side, FINGERTIPS].mean(1)
                style = {"colors": _rgb(HAND_COLOURS[side]), "thickness": 0.002 if k else 0.004}
                style["points"] = np.stack([path[:-1], path[1:]], 1)
                self._show(f"/sample {k}/{SIDES[side]} path", "line_segments", shown, style, position=shift)
        self._draw_robot(*((recording, frame) if step < 0 else (self._samples[0], step)), aside * right)
        # Last, so that the hands still show if the video cannot be read.
        self._draw_camera(last)

    def _draw_hands(
        self,
        name: str,
        episode: Episode,
        frame: int,
        shown: bool,
        colours: ndarray,
        shift: ndarray | tuple[float, ...] = (0, 0, 0),
        faint: bool = False,
    ) -> None:
        """A mesh has one colour, so each hand is two: the faces that touch, and the rest."""
        model, shown = hand_model(drawable_name(episode.hand_model)), shown and 0 <= frame < len(episode)
        moment = episode[frame : frame + 1] if shown else None
        skin = model.skin(moment.joints, moment.valid)[0] if moment else np.zeros((2, 0, 3))
        contacts = moment.contacts_for(model.name) if moment else None
        for side, faces in enumerate(model.faces):
            touching = np.zeros(len(faces), bool) if contacts is None else (contacts[0, side][faces] > 0.5).any(-1)
            for part, chosen, colour in (("hand", ~touching, colours[side]), ("contact", touching, CONTACT_COLOUR)):
                visible = bool(moment and moment.valid[0, side] and chosen.any())
                mesh = {
                    "vertices": skin[side],
                    "faces": faces[chosen].astype(np.uint32),
                    "color": _rgb(colour),
                    "position": shift,
                }
                style = {"opacity": 0.35 if faint else None, "cast_shadow": False, "receive_shadow": False}
                self._show(f"{name}/{SIDES[side]} {part}", "mesh_simple", visible, style, **mesh)

    def _draw_robot(self, episode: Episode, frame: int, shift: ndarray) -> None:
        if self._robot is None:
            return
        shift = shift if self._robot.retargeter.hand == "right" else -shift
        for number, (mesh, pose) in enumerate(zip_longest(self._robot.meshes, self._robot.poses(episode, frame))):
            if mesh is not None:
                style = {"vertices": mesh[0], "faces": mesh[1].astype(np.uint32), "color": (190, 195, 205)}
                style |= {"flat_shading": True, "cast_shadow": False, "receive_shadow": False}
                place = np.eye(4) if pose is None else pose
                state = {"wxyz": _wxyz(place), "position": place[:3, 3] + shift}
                self._show(f"/robot {number}", "mesh_simple", pose is not None, style, **state)

    def _draw_thing(self, name: str, sample: Episode, frame: int, shown: bool, shift: ndarray, faint: bool) -> None:
        """It is see-through, since fingers may lie inside its hull. Before the forecast, it waits where that starts."""
        if self._thing is None or sample.T_world_object is None:
            return
        pose = sample.T_world_object[max(0, min(frame, len(sample) - 1))]
        style = {"vertices": self._thing, "faces": np.arange(len(self._thing), dtype=np.uint32).reshape(-1, 3)}
        look = {"color": _rgb(THING_COLOUR), "opacity": 0.2 if faint else 0.7, "flat_shading": True}
        look |= {"cast_shadow": False, "receive_shadow": False}
        visible = shown and frame < len(sample)
        self._show(name, "mesh_simple", visible, style | look, wxyz=_wxyz(pose), position=pose[:3, 3] + shift)

    def _draw_camera(self, frame: int) -> None:
        self._view = view = self.recording.T_world_camera[frame]
        (height, width), K = self._size, self.intrinsics
        wxyz = _wxyz(view)
        lens = {"fov": vertical_angle(K, height), "aspect": width / height, "scale": 0.03, "thickness": 0.001}
        self._show(
            "/camera",
            "camera_frustum",
            not self._following,
            lens | {"color": (160, 160, 160)},
            wxyz=wxyz,
            position=view[:3, 3],
        )
        if self._following:
            self.look(True)
        if self.recording.video is None:
            return
        centre = transform_points(view, unproject(K, (np.array([[width, height]]) - 1) / 2, self._depth))[0]
        plane = {"render_width": self._depth * width / K[0, 0], "render_height": self._depth * height / K[1, 1]}
        plane |= {"format": "jpeg", "cast_shadow": False, "receive_shadow": False}
        is_new = "/picture" not in self._nodes
        self._show("/picture", "image", True, plane, image=self._picture(frame), wxyz=wxyz, position=centre)
        if is_new:
            self._nodes["/picture"].on_click(self._clicked)

    def _clicked(self, event: viser.SceneNodePointerEvent) -> None:
        origin, direction = self._stand.inv().apply([event.ray_origin, event.ray_direction])
        origin, direction = (origin - self._view[:3, 3], direction) @ self._view[:3, :3]
        self._on_click(project(self.intrinsics, origin + direction * (self._depth - origin[2]) / direction[2]))

    def _picture(self, frame: int) -> Picture:
        assert self.recording.video is not None
        at, picture, following = self._decoded or (frame + 1, None, iter(()))
        if not 0 <= frame - at <= _NEAR_FRAMES:
            at, following = frame - 1, self.recording.video[frame:].frames(fit_within(self._size, _LONGEST_SIDE))
        for _ in range(frame - at):
            picture = next(following)
        assert picture is not None
        self._decoded = frame, picture, following
        return picture

    def _show(self, name: str, kind: str, visible: bool, style: dict[str, Any], **state: Any) -> None:
        """Add a node when it is first visible, and from then on send only its state."""
        if (node := self._nodes.get(name)) is None:
            if visible:
                self._nodes[name] = getattr(self._client.scene, f"add_{kind}")(f"/world{name}", **style, **state)
            return
        node.visible = visible
        for key, value in state.items() if visible else ():
            setattr(node, key, value)


def _wxyz(pose: ndarray) -> ndarray:
    return Rotation.from_matrix(pose[:3, :3]).as_quat(scalar_first=True)


def _rgb(colour: ndarray) -> tuple[int, ...]:
    return tuple(round(255 * value) for value in colour.tolist())
