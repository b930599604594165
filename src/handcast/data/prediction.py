"""Samples of the future, and `motion.npz`, the file that keeps them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy import ndarray

from handcast.data.archives import read_arrays
from handcast.data.episode import Episode
from handcast.data.records import from_record, to_record
from handcast.data.showing import prediction_html
from handcast.data.target import Target
from handcast.errors import HandcastError, check_version, naming, parsing
from handcast.files import PathLike, atomic
from handcast.geometry import invert, transform_points
from handcast.media.video import ArrayVideo

VERSION = 1
MOTION_FILE = "motion.npz"
_SAMPLED = ("joints", "valid", "contacts", "T_world_camera", "wrist_rotations")
_OPTIONAL = ("ends", "T_world_object", "object_points")
_TARGETS = ("target", "destination")
_OBSERVED = "observed_"


@dataclass(frozen=True, eq=False, repr=False)
class Prediction(Sequence[Episode]):
    """K futures of T frames, in the input's world frame. `prediction[k]` is an `Episode`.

    Sample 0 is the best single guess. `joints` hold a pose for both hands; `valid` says which take part.
    """

    joints: Float[ndarray, "K T 2 21 3"]
    valid: Bool[ndarray, "K T 2"]
    contacts: Float[ndarray, "K T 2 vertices"]
    T_world_camera: Float[ndarray, "K T 4 4"]
    wrist_rotations: Float[ndarray, "K T 2 3 3"]
    fps: float
    # The last observed frame, with the sentence that was used.
    observed: Episode
    hand_model: str = "builtin"
    # What the hands were sent to, and where they were to take it.
    target: Target | None = None
    destination: Target | None = None
    # For the user: what was not found or not reached. The file does not keep these.
    remarks: tuple[str, ...] = ()
    # The number of frames after which each sample's action is done and its hands hold still. It may exceed T, and is
    # -1 where the model foresees no end. None from a model that does not predict it.
    ends: Int[ndarray, " K"] | None = None
    # The pose of the thing that is handled, if there is one.
    T_world_object: Float[ndarray, "K T 4 4"] | None = None
    # In the thing's own frame: points of the surface that was given, or else the corners of a box of its size.
    object_points: Float[ndarray, "n 3"] | None = None

    def __len__(self) -> int:
        return len(self.joints)

    def __repr__(self) -> str:
        return f"Prediction({len(self)} samples of {self.joints.shape[1]} frames at {self.fps:g} fps)"

    def _repr_html_(self) -> str:
        return prediction_html(self)

    def __getitem__(self, sample: int) -> Episode:  # type: ignore[override]
        past = self.observed
        return Episode(
            **{name: getattr(self, name)[sample] for name in _SAMPLED},
            T_world_object=None if self.T_world_object is None else self.T_world_object[sample],
            object_points=self.object_points,
            fps=self.fps,
            hand_model=self.hand_model,
            source="predicted",
            name=past.name,
            text=past.text,
            intrinsics=past.intrinsics,
            up=past.up,
            camera_translation_known=past.camera_translation_known,
        )

    def only(self, sample: int) -> Self:
        """One sample, as a prediction."""
        arrays = {name: getattr(self, name) for name in (*_SAMPLED, "ends", "T_world_object")}
        return replace(self, **{name: array[[sample]] for name, array in arrays.items() if array is not None})

    def findings(self) -> list[str]:
        """In words: what the sentence was found to mean, and when sample 0's action is done."""
        said, camera = [], invert(self.observed.T_world_camera[-1])
        for role, target in (("", self.target), ("the destination ", self.destination)):
            if target is not None and target.box is not None and target.size is not None:
                depth = transform_points(camera, target.point[None])[0, 2]
                box, point = " ".join(f"{x:.0f}" for x in target.box), " ".join(f"{x:.3f}" for x in target.point)
                said.append(
                    f'found {role}"{target.phrase}" (score {target.score:.2f}): box {box}, '
                    f"{100 * target.size.max():.0f} cm across, {depth:.2f} m deep; point {point}"
                    + f"; it is in the {target.held_by} hand"
                    * bool(target.held_by)
                )
        if self.ends is None:
            return said
        end, frames = int(self.ends[0]), self.joints.shape[1]
        if end < 0:
            return [*said, f"no end of the action is foreseen; the forecast stops after {frames / self.fps:.1f} s"]
        rest = f", and the forecast stops after {frames}; --horizon auto shows it all" * (end > frames)
        return [*said, f"the action ends after {end / self.fps:.1f} s ({end} frames){rest}"]

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        """Write a `motion.npz` that needs no other file."""
        if Path(path).exists() and not overwrite:
            raise HandcastError(f"{path} already exists; choose another path, or pass overwrite=True")
        # These belong to their data set, and would need a newer version of this format.
        past = replace(
            self.observed if self.observed.causal_T_world_camera is None else self.observed.as_observed(),
            camera_lost=None,
            confidence=None,
            contact_points=None,
            image_features=None,
            image_features_without_hands=None,
            text_features=None,
            destination=None,
            end_frame=None,
        )
        if past.video is not None:
            past = replace(past, video=ArrayVideo(np.stack(list(past.video))))
        values, observed = to_record(past)
        arrays: dict[str, Any] = {name: getattr(self, name) for name in _SAMPLED}
        arrays |= {name: array for name in _OPTIONAL if (array := getattr(self, name)) is not None}
        arrays |= {"fps": self.fps, "version": VERSION}
        arrays |= {"text": past.text, "hand_model": self.hand_model, "observed": json.dumps(values)}
        arrays |= {_OBSERVED + name: array for name, array in observed.items()}
        arrays |= {name: target.to_json() for name in _TARGETS if (target := getattr(self, name))}
        if past.intrinsics is not None:
            arrays["intrinsics"] = past.intrinsics
        with atomic(path, overwrite) as draft, draft.open("wb") as file:
            np.savez_compressed(file, **arrays)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        return cls.of(Path(path), read_arrays(Path(path)))

    @classmethod
    def of(cls, path: Path, arrays: dict[str, ndarray]) -> Self:
        """From what `read_arrays` found in a file."""
        if "version" in arrays:
            check_version(path, arrays["version"].tolist(), VERSION)
        if missing := {*_SAMPLED, "version", "fps", "hand_model", "observed"} - set(arrays):
            raise HandcastError(
                f"{path} is not a handcast motion file (it lacks {', '.join(sorted(missing))}); "
                "open your own arrays with handcast.read"
            )
        observed = {k.removeprefix(_OBSERVED): v for k, v in arrays.items() if k.startswith(_OBSERVED)}
        with naming(path):
            with parsing(path, "a motion file"):
                fields: Any = {name: Target.from_json(str(arrays[name])) for name in _TARGETS if name in arrays}
            fields |= {name: arrays[name] for name in (*_SAMPLED, *_OPTIONAL) if name in arrays}
            prediction = cls(
                **fields,
                fps=float(arrays["fps"]),
                hand_model=str(arrays["hand_model"]),
                observed=from_record(json.loads(str(arrays["observed"])), observed, path.parent),
            )
            if not list(prediction):  # Making each sample checks it.
                raise HandcastError("it holds no samples; predict again")
            if (ends := prediction.ends) is not None and (ends.shape != (len(prediction),) or ends.dtype.kind != "i"):
                raise HandcastError("its ends are not one whole number for each sample; predict again")
        return prediction
