"""The motion model and its encoders as ONNX graphs. docs/exporting.md lists their inputs and outputs."""

from math import isqrt
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import roma
import torch
from numpy import ndarray
from torch import Tensor

from handcast.errors import HandcastError
from handcast.geometry import transform_points
from handcast.graphs import traced
from handcast.hands.skeleton import JOINTS
from handcast.models.batching import Track
from handcast.models.encoders import STORED, WORDS, ImageEncoder, TextEncoder
from handcast.models.inputs import INPUTS
from handcast.models.inputs.observation import Observation
from handcast.models.inputs.pictures import picture_inputs, stored_inputs
from handcast.models.inputs.pointer import THUMBNAIL, colour_shares
from handcast.models.inputs.progress import Schedule
from handcast.models.loading import load_motion
from handcast.models.motion.model import MotionModel
from handcast.models.motion_base.config import MotionConfig
from handcast.models.motion_base.hand_choice import UNDECIDED
from handcast.models.motion_base.noise import Noise
from handcast.progress import note

OUTPUTS = "future_joints", "future_valid", "future_contacts", "future_T_world_camera", "future_wrist_rotations"
# From a model that foresees an end: the next chunk's input of that name.
_SCHEDULE = "next_schedule"
_NOISE = "sample", "hand_noise", "plan_noise", "code_noise", "flow_noise"


def write_onnx(out: Path, model: Any) -> None:
    """A file gets the motion graph, and a folder the encoders' too."""
    model = model if isinstance(model, MotionModel) else load_motion(model, device="cpu")
    if not model.sampler.decoder.traceable or model.device.type != "cpu":
        raise HandcastError("ONNX is exported on the CPU, and not from latentactdiff; load the model with device='cpu'")
    config, pictures = model.config, _blank_pictures(model) if model.takes("image") else {}
    note("tracing the model, which can take a minute")
    graph = _motion_graph(model, pictures)
    facts = {"fps": f"{config.fps:g}", "notice": model.notice, "hand_model": config.contact_mesh}
    onnx.helper.set_model_props(graph, facts)
    onnx.save(graph, out / "motion.onnx" if out.is_dir() else out)
    if out.is_dir() and pictures and config.image_encoder != STORED:
        onnx.save(_image_graph(config, len(pictures["image"])), out / "image.onnx")
    if out.is_dir() and model.takes("text") and config.text_encoder not in (STORED, WORDS):
        text_encoder = TextEncoder(config.text_encoder)
        onnx.save(_text_graph(text_encoder), out / "text.onnx")
        text_encoder.save_tokenizer(out / "tokenizer.json")
    if model.notice:
        note(f"{model.name}: {model.notice}")


def _blank_pictures(model: MotionModel) -> dict[str, ndarray]:
    """The arrays of an image and a goal, for their shapes."""
    config = model.config
    if config.image_encoder == STORED:
        vector = np.zeros(config.data.width("image"))
        return stored_inputs("image", vector, config) | stored_inputs("goal", vector, config)
    given = model.observer.features(np.zeros((16, 16, 3), np.uint8)), None, (16, 16), config
    return picture_inputs("image", *given) | picture_inputs("goal", *given)


def _motion_graph(model: MotionModel, pictures: dict[str, ndarray]) -> onnx.ModelProto:
    """Every input has a default that stands for its absence, so an app feeds only what it has."""
    config, sampler, noise = model.config, model.sampler, Noise.of(model.config, 1, [0], 1)
    widths = {name: 4 if kind.geometric else config.data.width(name) for name, kind in INPUTS.items()}
    shapes = {name: (*kind.shape, widths[name]) for name, kind in INPUTS.items() if model.takes(name)}
    shapes |= {name: array.shape for name, array in pictures.items()}
    defaults = {
        "joints": torch.zeros(config.history, 2, JOINTS, 3),
        "valid": torch.zeros(config.history, 2, dtype=torch.bool),
        "T_world_camera": torch.eye(4).repeat(config.history, 1, 1),
        "hand": torch.tensor(UNDECIDED),
    }
    defaults |= {name: values[0].clone() for name, values in zip(_NOISE, noise, strict=False)}
    defaults |= {name: torch.zeros(shape) for name, shape in shapes.items()}

    def forecast(*tensors: Tensor) -> tuple[Any, ...]:
        given = {name: tensor[None] for name, tensor in zip(defaults, tensors, strict=True)}
        camera: Any = given["T_world_camera"][0, -1]
        past = Track(given["joints"], given["valid"], given["T_world_camera"])
        T_camera_world = roma.Rigid.from_homogeneous(camera).inverse().to_homogeneous()
        observation = Observation(past, {name: given[name] for name in shapes}).moved(T_camera_world)
        chance = Noise._make([*(given[name] for name in _NOISE), noise.seed])
        out = sampler(observation.past, sampler.encode(observation), given["hand"], chance, config.steps, config.refine)
        out = sampler.kept_clear(out, observation.inputs.get("object_points"), config.refine)
        joints, valid = transform_points(camera, out.joints[0]), out.active.expand(config.horizon, 2)  # type: ignore
        future = joints, valid, out.contacts[0], camera @ out.camera[0], camera[:3, :3] @ out.wrist_rotations[0]
        return (*future, Schedule.of(out.schedule[0]).after(config.horizon).packed())[: len(outputs)]

    outputs = OUTPUTS + (_SCHEDULE,) * model.takes("schedule")
    graph = traced(sampler, forecast, defaults, outputs)
    graph.graph.initializer.extend(onnx.numpy_helper.from_array(x.numpy(), name) for name, x in defaults.items())
    return graph


def _image_graph(config: MotionConfig, tokens: int) -> onnx.ModelProto:
    encoder = ImageEncoder(config.image_encoder, config.image_size)
    sides = {"picture": encoder.size}
    if config.image_reader == "pointer":
        sides["thumbnail"] = isqrt(tokens - 1) * THUMBNAIL

    def encode(picture: Tensor, *thumbnail: Tensor) -> Tensor:
        features = [encoder.features(picture[None])[0, :tokens], *map(colour_shares, thumbnail)]
        return torch.cat(features, -1).half().float()

    examples = {name: torch.zeros(size, size, 3, dtype=torch.uint8) for name, size in sides.items()}
    return traced(encoder.network, encode, examples, ["image"])


def _text_graph(encoder: TextEncoder) -> onnx.ModelProto:
    tokens = encoder.tokens("pick up the mug").clone()
    return traced(encoder.network, encoder.vector, {"tokens": tokens}, ["text"], any_length=True)
