"""What the 3D view shows of one recording and its forecast, at one frame."""

from collections.abc import Callable, Iterator
from itertools import zip_longest
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import viser
from numpy import ndarray
from scipy.spatial.transform import Rotation

from handcast.data import Episode, Prediction
from handcast.export.rig import upright
from handcast.geometry import invert, project, transform_points, unproject
from handcast.geometry.cameras import BLANK_SIZE, known_or_guessed, vertical_angle
from handcast.hands.skeleton import SIDES
from handcast.media.images import Picture, fit_within
from handcast.media.overlay import CONTACT_COLOUR, DESTINATION_COLOUR, HAND_COLOURS
from handcast.viewer.futures import Futures
from handcast.viewer.nodes import UNSHADOWED, Nodes, placed, rgb
from handcast.viewer.robot import RobotModel

if TYPE_CHECKING:
    from handcast.models.world.model import Generation

_TRUE_COLOURS = np.array([[0.45, 0.85, 0.5]] * 2)
_LONGEST_SIDE = 720
# A frame that is further ahead than this is sought, and not decoded up to.
_NEAR_FRAMES = 30
_CIRCLE = np.stack([np.cos(np.linspace(0, 2 * np.pi, 25)), np.sin(np.linspace(0, 2 * np.pi, 25))], 1)


class Shown(NamedTuple):
    """What the controls ask for."""

    frame: int
    # The one sample to show.
    only: int | None = None
    truth: bool = True
    apart: float = 0.0
    # Metres from the hand to the robot.
    aside: float = 0.0
    filmed: bool = False
    point: tuple[float, ...] | None = None


class Scene:
    """`on_click` is given the pixel of the picture that was clicked, and that picture's frame in the recording."""

    def __init__(
        self,
        client: viser.ClientHandle,
        recording: Episode,
        on_click: Callable[[ndarray, int], None],
        robot: RobotModel | None = None,
    ) -> None:
        self._client, self.recording, self._on_click, self._robot = client, recording, on_click, robot
        self.nodes = Nodes(client)
        self.forecast: Prediction | None = None
        self.futures: Futures | None = None
        self.film: Generation | None = None
        # The last frame that the forecast observed.
        self.now = 0
        self._size = recording.size or BLANK_SIZE
        self.intrinsics = known_or_guessed(recording.intrinsics, self._size)
        self._decoded: tuple[int, Picture, Iterator[Picture]] | None = None
        self._view, self._frame, self._following = recording.T_world_camera[0], 0, False
        depths = transform_points(invert(recording.T_world_camera), recording.joints[:, :, 12])[recording.valid, 2]
        # Of the picture, which hangs behind everything.
        self._depth = max(0.8, depths.max(initial=0) + 0.2)
        # Everything hangs from a turned frame. viser's own setting for up takes effect later than a move of its camera.
        self._stand = Rotation.from_euler("x", 90, degrees=True) * Rotation.from_matrix(upright(recording)[:3, :3])
        self.nodes.show("", "frame", True, {"show_axes": False}, wxyz=self._stand.as_quat(scalar_first=True))

    @property
    def loop(self) -> tuple[int, int]:
        """The first and the last frame to play: the forecast's, if there is one."""
        if self.forecast is None:
            return 0, len(self.recording) - 1
        return self.now, self.now + int(self.forecast.joints.shape[1] * self.recording.fps / self.forecast.fps)

    def set_forecast(self, forecast: Prediction | None, now: int = 0) -> None:
        self.nodes.remove("/sample")
        self.nodes.remove("/found")
        self.forecast, self.now, self.film = forecast, now, None
        self.futures = None if forecast is None else Futures(self.nodes, forecast)
        if self.futures is not None:
            self._hang_behind(self.futures.points, now)

    def look(self, through_camera: bool, apart: float = 0.0) -> None:
        """From the recording's camera, which it then follows; or from behind that, far enough for every sample."""
        self._following, self.nodes["/camera"].visible = through_camera, not through_camera
        (right, down, ahead, eye), camera = self._stand.apply(self._view[:3].T.astype(float)), self._client.camera
        middle, way = eye + 0.6 * self._depth * ahead, -0.3 * ahead - 0.12 * down + 0.18 * right
        if apart and self.futures is not None and len(points := self.futures.points):
            points = self._stand.apply((points[::20, None] + apart * self.futures.shifts).reshape(-1, 3))
            middle = (points.min(0) + points.max(0)) / 2
            across, tall, deep = np.abs((points - middle) @ np.stack([right, down, ahead], 1)).max(0)
            way = middle - eye - ahead * (deep + max(tall, across / camera.aspect) / np.tan(self._angle() / 2))
        with self._client.atomic():
            camera.position = eye if through_camera else eye + way
            camera.look_at = middle
            camera.up_direction = -down if through_camera else (0, 0, 1)
            self.fit()

    def fit(self) -> None:
        """To the window's shape."""
        self._client.camera.fov = self._angle()

    def draw(self, shown: Shown) -> None:
        """After `now` the recording is the true future. A film takes the place of both, and of the picture."""
        recording, frame, last = self.recording, shown.frame, min(shown.frame, len(self.recording) - 1)
        is_forecast = self.forecast is not None and self.now <= frame <= self.loop[1]
        ahead = (frame - self.now) * is_forecast
        step = round(ahead * self.forecast.fps / recording.fps) - 1 if self.forecast else -1
        film = self.film if shown.filmed and is_forecast else None
        colours = HAND_COLOURS if step < 0 else _TRUE_COLOURS
        self.nodes.show_hands("/recorded", recording, frame, (step < 0 or shown.truth) and not film, colours)
        if (surface := recording.object_at(last)) is not None:
            style = {"colors": (200, 200, 200), "point_size": 0.003, "precision": "float32"}
            self.nodes.show("/object", "point_cloud", not film, style, points=surface)
        if self.futures is not None:
            self.futures.draw(step, shown.only, shown.apart, is_forecast and not film)
        followed = (self.futures.samples[shown.only or 0], step) if self.futures and step >= 0 else (recording, frame)
        self._draw_robot(*followed, shown.aside * recording.T_world_camera[self.now, :3, 0])
        self._frame = self.now if film else last
        view, self._view = self._view, recording.T_world_camera[self._frame]
        # Samples that stand apart have left their place before the picture.
        is_apart = is_forecast and not film and shown.apart > 0 and shown.only is None
        self._draw_marks(shown.point, not (film or is_apart))
        lens = {"fov": vertical_angle(self.intrinsics, self._size[0]), "aspect": self._size[1] / self._size[0]}
        lens |= {"scale": 0.03, "thickness": 0.001}
        self.nodes.show(
            "/camera", "camera_frustum", not self._following, lens | {"color": (160,) * 3}, **placed(self._view)
        )
        if self._following and not np.array_equal(view, self._view):
            self.look(True)
        # Last, so that the hands still show if the video cannot be read.
        if film:
            made = min(film.observed_frames - 1 + round(ahead * film.motion.fps / recording.fps), len(film.video) - 1)
            self._draw_picture(film.video[made], film.intrinsics, film.video.size)
        elif is_apart:
            self.nodes.show("/picture", "image", False, {})
        elif recording.video is not None:
            self._draw_picture(self._picture(last), self.intrinsics, self._size)

    def describe(self, frame: int, first_frame: int) -> list[str]:
        """The time, the caption and the tracker's confidence."""
        recording, last = self.recording, min(frame, len(self.recording) - 1)
        name = f"{recording.name or 'The episode'} ({recording.source})"
        if self.forecast is not None and self.now <= frame <= self.loop[1]:
            ahead, whole = ((at - self.now) / recording.fps for at in (frame, self.loop[1]))
            times = f"{ahead:.2f} of {whole:.2f} s after frame {first_frame + self.now}"
            return [f"Forecast: {times}", self.forecast.observed.text, name]
        at, end = ((first_frame + at) / recording.fps for at in (last, len(recording) - 1))
        sureness = recording.confidence
        hands = (
            f"{side} "
            + ("not seen" if not valid else "seen" if sureness is None else f"{sureness[last, number]:.0%} sure")
            for number, (side, valid) in enumerate(zip(SIDES, recording.valid[last], strict=True))
        )
        return [f"{at:.2f} of {end:.2f} s. " * (end > 0) + f"Hands: {', '.join(hands)}", recording.text_at(last), name]

    def _angle(self) -> float:
        """The vertical field of view that holds the whole picture."""
        corners = np.abs(unproject(self.intrinsics, np.array([[0, 0], self._size[::-1]]))).max(0)
        return float(2 * np.arctan(1.04 * max(corners[0] / self._client.camera.aspect, corners[1], 0.5)))

    def _hang_behind(self, points: ndarray, frame: int) -> None:
        depths = transform_points(invert(self.recording.T_world_camera[frame]), points)[:, 2]
        self._depth = max(self._depth, depths.max(initial=0) + 0.05)

    def _on_picture(self, pixels: ndarray) -> ndarray:
        return transform_points(self._view, unproject(self.intrinsics, pixels, self._depth - 0.005))

    def _draw_marks(self, clicked: tuple[float, ...] | None, visible: bool) -> None:
        """A ball at each point, and a ring or a box where the picture has it: from outside, the two lie apart."""
        found = (self.forecast.target, self.forecast.destination) if self.forecast else (None, None)
        for role, target, colour in zip(("thing", "goal"), found, (CONTACT_COLOUR, DESTINATION_COLOUR), strict=True):
            if role == "thing" and clicked is not None:
                point, target = np.array(clicked), None
            else:
                point = np.zeros(3) if target is None else target.point
            is_shown = visible and (target is not None or (role == "thing" and clicked is not None))
            if is_shown:
                self._hang_behind(point[None], self._frame)
            ball = {"radius": 0.008, "color": rgb(colour)} | UNSHADOWED
            self.nodes.show(f"/{role}", "icosphere", is_shown, ball, position=point)
            seen = transform_points(invert(self._view), point[None])
            is_shown = bool(is_shown and seen[0, 2] > 0.02 and self.recording.video is not None)
            pixel = project(self.intrinsics, seen) if is_shown else np.zeros((1, 2))
            outline = pixel + 0.025 * max(self._size) * _CIRCLE
            if target is not None and target.box is not None:
                box = target.box[[[0, 1], [2, 1], [2, 3], [0, 3], [0, 1]]]
                then = transform_points(invert(self.recording.T_world_camera[self.now]), point[None])
                outline = box + pixel - project(self.intrinsics, then)
            outline = self._on_picture(outline)
            self.nodes.show_line(f"/{role} outline", outline, colour, 0.004, is_shown)
            self.nodes.show_line(f"/{role} ray", np.vstack([point, self._on_picture(pixel)]), colour, 0.001, is_shown)
            label = {"text": target.phrase if target else "", "anchor": "bottom-left"}
            self.nodes.show(f"/found {role}", "label", is_shown and bool(label["text"]), label, position=outline[0])

    def _draw_robot(self, episode: Episode, frame: int, shift: ndarray) -> None:
        if self._robot is None:
            return
        shift = shift if self._robot.retargeter.hand == "right" else -shift
        for number, (mesh, pose) in enumerate(zip_longest(self._robot.meshes, self._robot.poses(episode, frame))):
            if mesh is not None:
                style = {"vertices": mesh[0], "faces": mesh[1].astype(np.uint32), "color": (190, 195, 205)}
                style |= {"flat_shading": True} | UNSHADOWED
                state = placed(np.eye(4) if pose is None else pose, shift)
                self.nodes.show(f"/robot {number}", "mesh_simple", pose is not None, style, **state)

    def _draw_picture(self, picture: Picture, K: ndarray, size: tuple[int, int]) -> None:
        middle = unproject(K, (np.array([size[::-1]]) - 1) / 2, self._depth)[0]
        width, height = self._depth * np.array(size[::-1]) / np.diag(K)[:2]
        state = placed(self._view, self._view[:3, :3] @ middle) | {"render_width": width, "render_height": height}
        is_new = "/picture" not in self.nodes
        self.nodes.show("/picture", "image", True, {"format": "jpeg"} | UNSHADOWED, image=picture, **state)
        if is_new:
            self.nodes["/picture"].on_click(self._clicked)

    def _clicked(self, event: viser.SceneNodePointerEvent) -> None:
        origin, direction = self._stand.inv().apply([event.ray_origin, event.ray_direction])
        origin, direction = (origin - self._view[:3, 3], direction) @ self._view[:3, :3]
        hit = origin + direction * (self._depth - origin[2]) / direction[2]
        self._on_click(project(self.intrinsics, hit), self._frame)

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
