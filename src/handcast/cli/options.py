"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

from tyro.conf import arg

FieldOfView = Annotated[
    float | None, arg(metavar="DEGREES", help="The horizontal field of view of the whole upright picture.")
]
Crop = Annotated[
    tuple[int, int, int, int] | None,
    arg(metavar="LEFT TOP RIGHT BOTTOM", help="The part of the upright picture to use, in pixels."),
]
HandLength = Annotated[
    float | None,
    arg(metavar="METRES", help="From the wrist to the middle fingertip. By default an average adult's, 0.181."),
]
Networks = Annotated[
    Path | None, arg(metavar="FOLDER", help="Where the two hand networks are. By default they are downloaded once.")
]
Encoders = Annotated[
    str | None,
    arg(metavar="FOLDER", help="A world model's encoders, such as Wan2.2's VAE and umT5. By default, from the hub."),
]
NoRefine = Annotated[
    bool, arg(help="Give the decoder's own output: no smoothing, joint limits, reaching the point or clearance.")
]
Split = Annotated[
    Literal["official", "recording", "task", "object", "action", "scene"] | None,
    arg(help="Use only this split's part of the data: its train part to train, and its test part to evaluate."),
]
