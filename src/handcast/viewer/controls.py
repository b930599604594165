"""One page's panel. What is used most fits a small window, and no control comes, goes or changes its height."""

from typing import Any

import viser

from handcast.data.finding import GENERATED
from handcast.data.prediction import MOTION_FILE
from handcast.export.results import HANDS
from handcast.viewer.futures import MOST_SAMPLES
from handcast.viewer.page import TextBox

ALL = "all"


class Controls:
    def __init__(self, gui: viser.GuiApi, has_robot: bool) -> None:
        with gui.add_form(None) as self.form:
            self.sentence = gui.add_text("Sentence", "", hint="Enter forecasts. Click the picture to give the point")
        self.forecast = gui.add_button("Forecast")
        self.dismiss = gui.add_button("Dismiss", color="gray")
        self.status = TextBox(gui, "Status", 6)
        self.frame = gui.add_slider("Frame", 0, 1, 1, 0)
        self.playing = gui.add_checkbox("Play", False)
        self.looks = gui.add_button_group("View", ("Camera", "Outside"))
        self.moment = TextBox(gui, "On show", 4)
        self.open = gui.add_upload_button("Open or drop a photo or a clip", color="gray")
        tabs = gui.add_tab_group()
        with tabs.add_tab("Futures"):
            self.only = gui.add_dropdown("Sample", (ALL,))
            self.apart = gui.add_slider("Apart", 0.0, 1.0, 0.1, 0.0, hint="Sets the samples side by side")
            self.truth = gui.add_checkbox("True future", True, hint="In green")
            self.filmed = gui.add_checkbox("Video", False, hint="Films the sample, and plays that in its place")
            self.aside = gui.add_slider("Robot aside, m", 0.0, 0.6, 0.05, 0.3, visible=has_robot)
        with tabs.add_tab("Options"):
            self.depth = gui.add_number(
                "Depth, m", 0.5, min=0.05, max=5.0, step=0.01, hint="Of the point that you click"
            )
            self.clear = gui.add_button("Clear the point", color="gray")
            self.hand = gui.add_dropdown("Hand", ("model's choice", "left", "right", "both"))
            self.samples = gui.add_number("Samples", 5, min=1, max=MOST_SAMPLES, step=1)
            self.whole = gui.add_checkbox("Until done", True, hint="The whole action, in place of so many frames")
            self.horizon = gui.add_number("Frames ahead", 30, min=1, max=300, step=1)
            self.fov = gui.add_number("Field of view", 0, min=0, max=170, step=1, hint="Of the next file; 0 is unknown")
        with tabs.add_tab("Data set"):
            self.number = gui.add_number("Episode", 0, min=0, max=1, step=1)
            self.search = gui.add_text("Containing", "", hint="Previous and Next skip other names and captions")
            self.steps = gui.add_button_group("Go to", ("Previous", "Next"))
        with tabs.add_tab("Save"):
            names = MOTION_FILE, HANDS, GENERATED
            self.downloads = {name: gui.add_button(f"Download {name}", color="gray") for name in names}

    def options(self) -> dict[str, Any]:
        """For `predict`."""
        return {
            "text": self.sentence.value,
            "hand": None if self.hand.value == self.hand.options[0] else self.hand.value,
            "samples": int(self.samples.value),
            "horizon": "auto" if self.whole.value else int(self.horizon.value),
        }

    def copy(self, other: "Controls") -> None:
        """Take on the settings of a page that was reloaded."""
        names = "sentence frame playing only apart truth filmed aside depth hand samples whole horizon fov search"
        for name in names.split():
            getattr(self, name).value = getattr(other, name).value
