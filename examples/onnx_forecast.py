"""Forecast from a photo and a sentence with neither torch nor handcast, as an app would.

pip install numpy onnxruntime opencv-python-headless "tokenizers<1"
handcast export motion-small --format onnx --out onnx/
python examples/onnx_forecast.py onnx/ photo.jpg "pick up the mug" --fov 70 --out future.npz
"""

import argparse
import os
from pathlib import Path

# ONNX Runtime reports on its use, under a lasting device id, unless this is set before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import cv2
import numpy as np
import onnxruntime
from tokenizers import Tokenizer


def session(path):
    onnxruntime.disable_telemetry_events()  # On Windows some builds ignore the variable.
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3  # It would remark on every input that has a default.
    return onnxruntime.InferenceSession(path, options)


def read_picture(folder, rgb, fov):
    """A picture's features, and the direction (x/z, y/z) of each of its patches."""
    encoder, (height, width) = session(folder / "image.onnx"), rgb.shape[:2]
    inputs = {}
    for wanted in encoder.get_inputs():
        side = wanted.shape[0]
        inputs[wanted.name] = cv2.resize(
            rgb, (side, side), interpolation=cv2.INTER_AREA if side < width else cv2.INTER_CUBIC
        )
    (features,) = encoder.run(None, inputs)
    if len(features) == 1:  # The published method reads no patches.
        return {"image": features}
    side, focal = int(np.sqrt(len(features) - 1)), width / 2 / np.tan(np.radians(fov) / 2)
    centres = (np.arange(side) + 0.5) / side - 0.5
    rays = np.stack(np.meshgrid(centres * width, centres * height), -1).reshape(-1, 2) / focal
    return {"image": features, "image_rays": rays.astype(np.float32)}


def read_sentence(folder, text):
    tokens = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids
    return {"text": session(folder / "text.onnx").run(None, {"tokens": np.array(tokens, np.int64)})[0]}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("photo")
    parser.add_argument("text")
    parser.add_argument("--fov", type=float, required=True, help="horizontal, in degrees")
    parser.add_argument("--hands", help="an .npz with a headset's last 13 joints, valid and T_world_camera")
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()

    photo = cv2.imdecode(np.fromfile(options.photo, np.uint8), cv2.IMREAD_COLOR)[..., ::-1]
    inputs = read_picture(options.folder, photo, options.fov) | read_sentence(options.folder, options.text)
    if options.hands:
        inputs |= {name: np.load(options.hands)[name][-13:] for name in ("joints", "valid", "T_world_camera")}
    model = session(options.folder / "motion.onnx")
    names = [output.name.removeprefix("future_") for output in model.get_outputs()]
    with options.out.open("xb") as file:
        np.savez(file, **dict(zip(names, model.run(None, inputs), strict=True)))
