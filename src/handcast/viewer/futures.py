"""A forecast's samples, each with its number, its colour, its path and its thing."""

from itertools import islice

import numpy as np
from jaxtyping import Float
from numpy import ndarray

from handcast.data import Prediction
from handcast.geometry import transform_points
from handcast.geometry.hulls import hull_triangles
from handcast.hands.skeleton import FINGERTIPS, SIDES
from handcast.media.overlay import HAND_COLOURS, THING_COLOUR
from handcast.viewer.nodes import UNSHADOWED, Nodes, placed, rgb

# Of the samples after the first. Green, orange and yellow mean other things.
_COLOURS = ["ff7eb6", "f4f4f4", "14b8a6", "3b5bff", "c92a4b", "a9805b", "b2f2e6", "7a8699", "5f2da8"]
MOST_SAMPLES = 1 + len(_COLOURS)
# Metres between samples that are set wholly apart.
_GAP = 0.08


class Futures:
    def __init__(self, nodes: Nodes, forecast: Prediction) -> None:
        self._nodes, self.samples = nodes, list(islice(forecast, MOST_SAMPLES))
        # The corners of each face of the thing, in its own frame.
        self._thing = None if forecast.object_points is None else hull_triangles(forecast.object_points).reshape(-1, 3)
        count = len(self.samples)
        # Everything that any sample passes through.
        self.points = forecast.joints[:count][forecast.valid[:count]].reshape(-1, 3)
        if self._thing is not None and forecast.T_world_object is not None:
            corners = transform_points(forecast.T_world_object[:count, ::5], self._thing[:: len(self._thing) // 36 + 1])
            self.points = np.vstack([self.points, corners.reshape(-1, 3)])
        # A grid that faces the camera, in reading order.
        self._axes, columns = forecast.observed.T_world_camera[-1, :3, :2].T, int(np.ceil(np.sqrt(count)))
        cells = np.stack(np.divmod(np.arange(count), columns)[::-1], 1)
        cell = np.ptp(self.points @ self._axes.T, axis=0) + _GAP if len(self.points) else 0
        self.shifts: Float[ndarray, "K 3"] = (cells - cells.max(0) / 2) * cell @ self._axes

    def draw(self, step: int, only: int | None, apart: float, visible: bool) -> None:
        """`apart` runs from 0 to 1, at which no two touch. Before the forecast starts, its paths and its thing show."""
        for k, sample in enumerate(self.samples):
            name, shown = f"/sample {k}", visible and only in (None, k)
            shift, is_faint = self.shifts[k] * apart * (only is None), only is None and k > 0 and not apart
            colours = np.array([[*bytes.fromhex(_COLOURS[k - 1])]] * 2) / 255 if k else HAND_COLOURS
            frame = max(0, min(step, len(sample) - 1))
            self._nodes.show_hands(
                name, sample, frame, shown and step >= 0, colours, position=shift, opacity=0.35 if is_faint else None
            )
            tips = sample.joints[:, :, FINGERTIPS].mean(2)
            for side in (sides := np.flatnonzero(sample.valid.all(0))) if len(sample) > 1 else ():
                path = f"{name}/{SIDES[side]} path"
                self._nodes.show_line(path, tips[:, side], colours[side], 0.002, shown, position=shift)
            if len(self.samples) > 1 and len(sides):
                busier = sides[np.ptp(tips[:, sides], axis=0).sum(-1).argmax()]
                moment = frame if step >= 0 and (apart or only == k) else -1
                place = tips[moment, busier] + shift - 0.05 * self._axes[1]
                label = {"text": str(k), "anchor": "bottom-center", "font_screen_scale": 1.3}
                self._nodes.show(f"{name}/number", "label", shown, label, position=place)
            if self._thing is not None and sample.T_world_object is not None:
                # It is see-through, since fingers may lie inside its hull.
                faces = np.arange(len(self._thing), dtype=np.uint32).reshape(-1, 3)
                style = {"vertices": self._thing, "faces": faces, "color": rgb(THING_COLOUR), "flat_shading": True}
                style, state = style | UNSHADOWED | {"opacity": 0.4}, placed(sample.T_world_object[frame], shift)
                self._nodes.show(f"{name}/thing", "mesh_simple", shown and not is_faint, style, **state)
