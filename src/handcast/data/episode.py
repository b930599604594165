"""The type that every source makes and every consumer takes."""

from dataclasses import InitVar, dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Shaped
from numpy import ndarray
from numpy.typing import ArrayLike

from handcast.data.checks import MOMENTS, Source, checked_fields
from handcast.data.showing import episode_html
from handcast.data.viewpoint import with_head
from handcast.errors import HandcastError
from handcast.geometry import invert, rigid, transform_points
from handcast.geometry.cameras import Intrinsics, Size
from handcast.hands.orders import require_anatomy
from handcast.media.images import Picture
from handcast.media.video import Video

_PER_FRAME = (
    "joints",
    "valid",
    "T_world_camera",
    "video",
    "contacts",
    "hand_parameters",
    "wrist_rotations",
    "causal_joints",
    "causal_valid",
    "causal_T_world_camera",
    "camera_lost",
    "confidence",
    "T_world_object",
    "contact_points",
    "image_features",
    "image_features_without_hands",
)


class Span(NamedTuple):
    """A sentence that holds from `start` to `end`, in seconds from the episode's first frame."""

    start: float
    end: float
    text: str


@dataclass(frozen=True, eq=False, repr=False)
class Episode:
    """Two hands (left, right) and a camera over time, in metres, in a world frame.

    Only `joints` is needed. Where `valid` is false the joints mean nothing, and are stored as zeros.
    `episode[a:b]` slices frames. docs/data.md describes each field.
    """

    joints: Float[ndarray, "T 2 21 3"]
    valid: Bool[ndarray, "T 2"] = None  # type: ignore[assignment]  # Filled in: all true.
    T_world_camera: Float[ndarray, "T 4 4"] = None  # type: ignore[assignment]  # Filled in: the identity.
    intrinsics: Intrinsics | None = None
    text: str = ""
    fps: float = 30.0
    name: str = ""
    source: Source = "measured"
    video: Video | None = None
    up: Float[ndarray, "3"] | None = None
    camera_translation_known: bool = True
    # The hand model whose vertices `contacts` follow, and whose layout `hand_parameters` has.
    hand_model: str = "builtin"
    contacts: Shaped[ndarray, "T 2 vertices"] | None = None
    hand_parameters: Float[ndarray, "T 2 values"] | None = None
    wrist_rotations: Float[ndarray, "T 2 3 3"] | None = None
    # A tracker's estimate from no later frame. Models observe these, and aim at `joints`.
    causal_joints: Float[ndarray, "T 2 21 3"] | None = None
    causal_valid: Bool[ndarray, "T 2"] | None = None
    # Where the fingertips meet the object, in the world, and the frame in which they do.
    point: Float[ndarray, "3"] | None = None
    point_frame: int | None = None
    # The object's surface, in its own frame if `T_world_object` is given, else in the world.
    object_points: Float[ndarray, "n 3"] | None = None
    T_world_object: Float[ndarray, "T 4 4"] | None = None
    image_without_hands: Picture | None = None
    spans: tuple[Span, ...] = ()
    labels: dict[str, str] = field(default_factory=dict)
    # The centroid of each frame's contacts, in the world; zeros where there are none.
    contact_points: Float[ndarray, "T 3"] | None = None
    # Pooled features that came with the data, in place of pictures.
    image_features: Float[ndarray, "T width"] | None = None
    image_features_without_hands: Float[ndarray, "T width"] | None = None
    text_features: Float[ndarray, " width"] | None = None
    # How far each hand in `joints` can be trusted, from 0 to 1.
    confidence: Float[ndarray, "T 2"] | None = None
    # The camera of `causal_joints`. The two have a world of their own, which drifts from the episode's.
    causal_T_world_camera: Float[ndarray, "T 4 4"] | None = None
    # Where the camera's motion since the frame before is not known, and `T_world_camera` holds a guess.
    camera_lost: Bool[ndarray, " T"] | None = None
    # Where the fingertips take the object, in the world.
    destination: Float[ndarray, "3"] | None = None
    # The frame at which the sentence's action is complete and the hands are at rest.
    end_frame: int | None = None
    # Skips the checks, for values that come from an episode which passed them.
    _checked: InitVar[bool] = False
    # Joints whose anatomy is not to be judged. `replace` hands on an episode's own: a few frames of it may be odd.
    _vetted: InitVar[Any] = property(lambda self: self.joints)  # noqa: RUF009

    def __post_init__(self, _checked: bool, _vetted: object) -> None:
        if not _checked:
            is_foreign = self.joints is not _vetted and self.source in ("measured", "model-labelled")
            vars(self).update(checked_fields(vars(self)))
            if is_foreign:
                require_anatomy(self.joints, self.valid)
        vars(self)["spans"] = tuple(Span(float(a), float(b), str(text)) for a, b, text in self.spans)

    @classmethod
    def without_hands(cls, frames: int = 1, **fields: Any) -> Self:
        """An episode in which no hand is known, such as a photo of an empty table."""
        return cls(np.zeros((frames, 2, 21, 3)), np.zeros((frames, 2), bool), **fields)

    def __len__(self) -> int:
        return len(self.joints)

    def __repr__(self) -> str:
        return f"Episode({self.name!r}, {len(self)} frames at {self.fps:g} fps, text={self.text!r})"

    def _repr_html_(self) -> str:
        return episode_html(self)

    def __getitem__(self, frames: slice) -> Self:
        if not isinstance(frames, slice):
            raise TypeError("an episode takes a slice of frames, such as episode[:13]")
        start, stop, step = frames.indices(len(self))
        if step < 1 or start >= stop:
            raise HandcastError(f"that slice takes none of the episode's {len(self)} frames in order")
        changes = {name: value[frames] for name in _PER_FRAME if (value := getattr(self, name)) is not None}
        return self._retimed(changes, start, step)

    @property
    def size(self) -> Size | None:
        """The video's height and width."""
        return None if self.video is None else self.video.size

    @property
    def upward(self) -> Float[ndarray, "3"]:
        """The world's up direction or, if that is not known, the first camera's."""
        return -self.T_world_camera[0, :3, 1] if self.up is None else self.up

    @property
    def observed(self) -> tuple[Float[ndarray, "T 2 21 3"], Bool[ndarray, "T 2"]]:
        """The joints and mask that a model may see: the causal ones, if there are any, with `observed_cameras`."""
        if self.causal_joints is None or self.causal_valid is None:
            return self.joints, self.valid
        if self.causal_T_world_camera is None:
            return self.causal_joints, self.causal_valid
        joints = transform_points(self._T_world_causal(), self.causal_joints).astype(np.float32)
        return joints * self.causal_valid[..., None, None], self.causal_valid

    @property
    def observed_cameras(self) -> Float[ndarray, "T 4 4"]:
        """The path that a model may see: the causal one, if there is one, placed to end at the last camera."""
        if self.causal_T_world_camera is None:
            return self.T_world_camera
        earlier = (self._T_world_causal() @ self.causal_T_world_camera[:-1]).astype(np.float32)
        return np.concatenate([earlier, self.T_world_camera[-1:]])

    def as_observed(self) -> Self:
        """With the hands and cameras that a model may see, and without what a tracker learned from later frames."""
        (joints, valid), cameras = self.observed, self.observed_cameras
        hindsight: Any = dict.fromkeys(("causal_joints", "causal_valid", "causal_T_world_camera", "confidence"))
        return replace(self, joints=joints, valid=valid, T_world_camera=cameras, **hindsight, _checked=True)

    def camera_known_from(self, frame: int) -> Bool[ndarray, "T 2"]:
        """Whether each camera's translation, and its rotation, are known against those of one frame."""
        losses = np.zeros(len(self)) if self.camera_lost is None else np.cumsum(self.camera_lost)
        return (losses == losses[frame])[:, None] & [self.camera_translation_known, True]

    def text_at(self, frame: int) -> str:
        """The sentence of the span that holds at a frame, else the episode's."""
        time = frame / self.fps
        return next((span.text for span in self.spans if span.start <= time < span.end), self.text)

    def point_after(self, frame: float) -> Float[ndarray, "3"] | None:
        """The contact point in this frame or else the episode's, unless the hand reached that before this frame."""
        if self.contact_points is not None and frame >= 0 and self.contact_points[round(frame)].any():
            return self.contact_points[round(frame)]
        return self.point if self.point_frame is None or self.point_frame >= frame else None

    def object_at(self, frame: int) -> Float[ndarray, "n 3"] | None:
        """The object's surface points in the world."""
        if self.object_points is None or self.T_world_object is None:
            return self.object_points
        return transform_points(self.T_world_object[frame], self.object_points)

    def contacts_for(self, hand_model: str) -> Shaped[ndarray, "T 2 vertices"] | None:
        """The contacts, if they follow this hand model's vertices."""
        return self.contacts if self.hand_model == hand_model else None

    def until(self, seconds: float) -> Self:
        """The frames up to and including the one nearest to a moment."""
        return self[: frame_at(seconds, len(self), self.fps) + 1]

    def around(self, now: float, frames: range, fps: float) -> Self:
        """Resample by a clock of `fps` that reads 0 at frame `now`: `range(-12, 1)` gives 13 frames that
        end there, and `range(1, 31)` the next 30.

        Joints and the camera's position are interpolated; the rest comes from the nearest frame. Outside the
        recording no hand is valid, and everything else holds still.
        """
        step = self.fps / fps
        wanted = now + step * np.array(frames)
        at = wanted.clip(0, len(self) - 1)
        nearest, before, after = at.round().astype(int), at.astype(int), np.ceil(at).astype(int)
        changes = {name: value[nearest] for name in _PER_FRAME if (value := getattr(self, name)) is not None}

        def blend(values: ndarray) -> ndarray:
            share = (at - before).astype(np.float32).reshape(-1, *[1] * (values.ndim - 1))
            return values[before] + share * (values[after] - values[before])

        for joints, mask in (("joints", "valid"), ("causal_joints", "causal_valid")):
            if (valid := getattr(self, mask)) is not None:
                changes[mask] &= (np.abs(wanted - at) < 0.1)[:, None]
                between = (valid[before] & valid[after])[..., None, None]
                blended = np.where(between, blend(getattr(self, joints)), changes[joints])
                changes[joints] = blended * changes[mask][..., None, None]
        for name in {"T_world_camera", "causal_T_world_camera"} & changes.keys():
            changes[name][:, :3, 3] = blend(getattr(self, name)[:, :3, 3])
        return self._retimed(changes, float(wanted[0]), step)

    def transformed(self, T_new_world: Float[ndarray, "4 4"]) -> Self:
        """The same episode in another world frame. Hand parameters are dropped; fit them again."""
        rotation = T_new_world[:3, :3]

        def moved(points: ndarray | None, T: ndarray = T_new_world) -> ndarray | None:
            return None if points is None else transform_points(T, points[..., None, :])[..., 0, :]

        causal = self.causal_T_world_camera
        placed, contacts = self.T_world_object is not None, self.contact_points
        if contacts is not None:
            contacts = transform_points(T_new_world, contacts) * contacts.any(-1, keepdims=True)
        return replace(
            self,
            joints=(joints := transform_points(T_new_world, self.joints)),
            _vetted=joints,
            T_world_camera=T_new_world @ self.T_world_camera,
            causal_joints=moved(self.causal_joints),
            causal_T_world_camera=None if causal is None else T_new_world @ causal,
            point=moved(self.point),
            destination=moved(self.destination),
            contact_points=contacts,
            up=moved(self.up, rigid(rotation, np.zeros(3))),
            object_points=self.object_points if placed else moved(self.object_points),
            T_world_object=None if self.T_world_object is None else T_new_world @ self.T_world_object,
            wrist_rotations=None if self.wrist_rotations is None else rotation @ self.wrist_rotations,
            hand_parameters=None,
        )

    def with_head(self, up: ArrayLike | None = None) -> "Episode":
        """For joints that came without a camera: one that stands still, behind and above the first hands."""
        return with_head(self, up)

    def _T_world_causal(self) -> Float[ndarray, "4 4"]:
        assert self.causal_T_world_camera is not None
        return self.T_world_camera[-1].astype(float) @ invert(self.causal_T_world_camera[-1].astype(float))

    def _retimed(self, per_frame: dict[str, Any], start: float, step: float) -> Self:
        """This episode with new frames, the first from frame `start` and each `step` frames on."""
        first, last = start / self.fps, (start + step * len(per_frame["joints"])) / self.fps
        changes: dict[str, Any] = {
            "fps": self.fps / step,
            "spans": [(a - first, b - first, text) for a, b, text in self.spans if a < last and b > first],
            "image_without_hands": self.image_without_hands if start == 0 else None,
        }
        changes |= {name: round((at - start) / step) for name in MOMENTS if (at := getattr(self, name)) is not None}
        if self.camera_lost is not None:
            # A new step is lost if it overlaps an old one that was.
            ends = (start + step * np.arange(-1, len(per_frame["joints"]))).round(6)
            losses = np.interp(ends, np.arange(-1, len(self)), np.r_[0, self.camera_lost].cumsum())
            changes["camera_lost"] = np.diff(losses) > 0
        return type(self)(**vars(self) | per_frame | changes, _checked=True)


def frame_at(seconds: float | None, frames: int, fps: float) -> int:
    """The frame nearest to a moment in a recording, or its last."""
    if seconds is None:
        return frames - 1
    # The last frame is on show until frames / fps, which players give as the clip's length.
    if not 0 <= seconds <= frames / fps:
        raise HandcastError(f"{seconds:g} s is outside the recording; choose from 0 to {(frames - 1) / fps:.2f} s")
    return min(round(seconds * fps), frames - 1)
