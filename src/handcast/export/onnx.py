"""The motion model and its encoders as ONNX graphs. docs/exporting.md lists their inputs and outputs."""

from math import isqrt
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import roma
import torch
from torch import Tensor

from handcast.errors import HandcastError
from handcast.geometry import transform_points
from handcast.hands.skeleton import JOINTS
from handcast.models.encoders import STORED, WORDS, ImageEncoder, TextEncoder
from handcast.models.loading import load_motion
from handcast.models.motion.batches import Flagged, Observation, Tracks, Views
from handcast.models.motion.graph import traced
from handcast.models.motion.model import MotionModel
from handcast.models.motion.network import Draws, Request
from handcast.models.motion.objects import POINTS
from handcast.models.motion.pointer import THUMBNAIL, colour_shares
from handcast.progress import note

OUTPUTS = "future_joints", "future_valid", "future_contacts", "future_T_world_camera", "future_wrist_rotations"
_DRAWS = "sample", "hand_noise", "plan_noise", "code_noise", "flow_noise"


def write_onnx(out: Path, model: Any) -> None:
    """A file gets the motion graph, and a folder the encoders' too."""
    model = model if isinstance(model, MotionModel) else load_motion(model, device="cpu")
    if model.decoder != "flow" or model.device.type != "cpu":
        raise HandcastError("ONNX is exported from the flow decoder on the CPU; load the model with device='cpu'")
    config, seen, pictures = model.config, model.config.seen, None
    image_encoder = ImageEncoder(config.image_encoder, config.image_size)
    if seen.image_width:
        blank = [np.zeros((16, 16, 3), np.uint8)]
        pictures = 2 if config.image_encoder == STORED else isqrt(len(image_encoder(blank)[0]) - 1)
    note("tracing the model, which can take a minute")
    graph = _motion_graph(model, pictures)
    onnx.helper.set_model_props(
        graph, {"fps": f"{config.fps:g}", "notice": model.notice, "hand_model": config.contact_mesh}
    )
    onnx.save(graph, out / "motion.onnx" if out.is_dir() else out)
    if out.is_dir() and pictures and config.image_encoder != STORED:
        onnx.save(_image_graph(image_encoder, pictures, config.pointer), out / "image.onnx")
    if out.is_dir() and seen.text_width and config.text_encoder not in (STORED, WORDS):
        text_encoder = TextEncoder(config.text_encoder)
        onnx.save(_text_graph(text_encoder), out / "text.onnx")
        text_encoder.save_tokenizer(out / "tokenizer.json")
    if model.notice:
        note(f"{model.name}: {model.notice}")


def _motion_graph(model: MotionModel, side: int | None) -> onnx.ModelProto:
    """Every input has a default that stands for its absence, so an app feeds only what it has."""
    config, seen, network = model.config, model.config.seen, model.network
    draws = Draws.of(config, 1, [0], 1)
    defaults = {
        "joints": torch.zeros(config.history, 2, JOINTS, 3),
        "valid": torch.zeros(config.history, 2, dtype=torch.bool),
        "T_world_camera": torch.eye(4).repeat(config.history, 1, 1),
        "hand": torch.tensor(-1),
    } | {name: values[0].clone() for name, values in zip(_DRAWS, draws, strict=False)}
    shapes: dict[str, Any] = {
        "text": seen.text_width and (seen.text_width,),
        "point": seen.point and (4,),
        "object_points": model.reads_objects and (POINTS, 4),
    }
    for name in ("image", "goal") if side else ():
        shapes |= {name: (1 + side**2, seen.image_width), f"{name}_rays": (side**2, 2)}  # type: ignore[operator]
    defaults |= {name: torch.zeros(shape) for name, shape in shapes.items() if shape}

    def forecast(*tensors: Tensor) -> tuple[Tensor, ...]:
        given = {name: tensor[None] for name, tensor in zip(defaults, tensors, strict=True)}
        camera = given["T_world_camera"][0, -1]
        view: Any = roma.Rigid.from_homogeneous(camera).inverse().to_homogeneous()
        past = Tracks(_moved(view, given["joints"]), given["valid"], view @ given["T_world_camera"])
        observation = _observation(past, given, view)
        chance = Draws._make([*(given[name] for name in _DRAWS), draws.seed])
        out = network(Request(past, network.extras(observation), given["hand"], chance), config.steps)
        out = network.kept_clear(out, observation.object_points)
        valid, wrists = out.active.expand(config.horizon, 2), camera[:3, :3] @ out.wrist_rotations[0]
        return _moved(camera, out.joints[0]), valid, out.contacts[0], camera @ out.camera[0], wrists

    graph = traced(network, forecast, defaults, OUTPUTS)
    graph.graph.initializer.extend(onnx.numpy_helper.from_array(x.numpy(), name) for name, x in defaults.items())
    return graph


def _observation(past: Tracks, given: dict[str, Tensor], T_camera_world: Tensor) -> Observation:
    def features(name: str) -> Flagged | None:
        return Flagged(given[name].flatten(1).abs().amax(1) > 0, given[name]) if name in given else None

    def views(name: str) -> Views | None:
        if not (picture := features(name)):
            return None
        # Rays that are all zero would have no pitch to measure distances by.
        rays = given[f"{name}_rays"]
        return Views(picture, rays.where(picture.present[:, None, None], torch.arange(rays.shape[1])[:, None] / 100))

    def points(name: str) -> Flagged | None:
        if (x := given.get(name)) is None:
            return None
        return Flagged(x[..., 3].reshape(1, -1)[:, 0] > 0, _moved(T_camera_world, x[..., :3]))

    return Observation(past, features("text"), views("image"), views("goal"), points("point"), points("object_points"))


def _moved(T: Any, points: Any) -> Any:
    return transform_points(T, points)


def _image_graph(encoder: ImageEncoder, side: int, colours: bool) -> onnx.ModelProto:
    sides = {"picture": encoder.size} | ({"thumbnail": side * THUMBNAIL} if colours else {})

    def encode(picture: Tensor, *thumbnail: Tensor) -> Tensor:
        features = [encoder.features(picture[None])[0], *map(colour_shares, thumbnail)]
        return torch.cat(features, -1).half().float()

    examples = {name: torch.zeros(size, size, 3, dtype=torch.uint8) for name, size in sides.items()}
    return traced(encoder.network, encode, examples, ["image"])


def _text_graph(encoder: TextEncoder) -> onnx.ModelProto:
    tokens = encoder.tokens("pick up the mug").clone()
    return traced(encoder.network, encoder.vector, {"tokens": tokens}, ["text"], any_length=True)
