"""What a motion model is told: one observation type, and an encoder for each input.

A new input is a module like `text.py`, and a line here. Checkpoints list the inputs that they were trained with, so
those from before it go on as they were.
"""

from handcast.models.inputs.base import Input
from handcast.models.inputs.geometry import DESTINATION, SIZE, UP
from handcast.models.inputs.objects import OBJECT_POINTS
from handcast.models.inputs.pictures import IMAGE
from handcast.models.inputs.point import POINT
from handcast.models.inputs.progress import SCHEDULE, TOUCHING
from handcast.models.inputs.text import TEXT

# The optional inputs, in the order in which they are encoded.
INPUTS: dict[str, Input] = {
    "point": POINT,
    "text": TEXT,
    "image": IMAGE,
    "object_points": OBJECT_POINTS,
    "destination": DESTINATION,
    "size": SIZE,
    "up": UP,
    "touching": TOUCHING,
    "schedule": SCHEDULE,
}
# With any of these, there is an action to finish.
AIMS = "point", "destination", "touching", "schedule"
