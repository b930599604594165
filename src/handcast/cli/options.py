"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

from tyro.conf import arg

FieldOfView = Annotated[
    float | None, arg(metavar="DEGREES", help="The horizontal field of view of the whole upright picture.")
]
CalibrationFile = Annotated[
    Path | None,
    arg(metavar="FILE", help="The camera's calibration from OpenCV or ROS, in place of --fov. It removes distortion."),
]
Crop = Annotated[
    tuple[int, int, int, int] | None,
    arg(metavar="LEFT TOP RIGHT BOTTOM", help="The part of the upright picture to use, in pixels."),
]
HandLength = Annotated[
    float | None,
    arg(metavar="METRES", help="From the wrist to the middle fingertip. By default an average adult's, 0.181."),
]
TrackerName = Annotated[
    Literal["guided", "mediapipe"],
    arg(help="guided adds our own networks, which are for non-commercial use, to MediaPipe's, and finds more hands."),
]
Networks = Annotated[
    Path | None, arg(metavar="FOLDER", help="Where MediaPipe's two networks are. By default they are downloaded once.")
]
Encoders = Annotated[
    str | None,
    arg(metavar="FOLDER", help="A world model's encoders, such as Wan2.2's VAE and umT5. By default, from the hub."),
]
NoRefine = Annotated[
    bool, arg(help="Give the decoder's own output: no smoothing, joint limits, reaching the point or clearance.")
]
Point = Annotated[
    tuple[float, ...],
    arg(
        metavar="X Y [DEPTH]",
        help="The pixel that the fingertips should reach, and its depth in metres, which is otherwise estimated. "
        "By default, the thing that the sentence names.",
    ),
]
Destination = Annotated[
    tuple[float, ...],
    arg(metavar="X Y [DEPTH]", help="Where they should go from there. By default, as the sentence says."),
]
Hand = Annotated[
    Literal["left", "right", "both"] | None,
    arg(help="Which hands take part. By default the sentence, the point or the model decides."),
]
Detector = Annotated[
    str | None,
    arg(metavar="NAME", help="A hub id or a folder in place of the detector that finds the sentence's thing, or none."),
]
Cluster = Annotated[
    str | None,
    arg(
        metavar="ADDRESS",
        help="Share the files among a cluster whose machines see them at the same paths: tcp://HOST:PORT for Dask, "
        "and ray://HOST:PORT or ray for Ray.",
    ),
]
Palm = Annotated[
    str | None, arg(metavar="LINK", help="The robot's link that the fingers grow from, if it is not found.")
]
Tips = Annotated[
    tuple[str, ...], arg(metavar="LINK...", help="Its fingertips' links, from the thumb on, if they are not found.")
]
Horizon = Annotated[int | Literal["auto"] | None, arg(metavar="FRAMES|auto")]
Index = Annotated[int, arg(help="Which episode of a data set.")]
Split = Annotated[
    Literal["official", "recording", "task", "object", "action", "scene"] | None,
    arg(help="Use only this split's part of the data: its train part to train, and its test part to evaluate."),
]
