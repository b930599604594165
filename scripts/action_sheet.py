"""Draw docs/images/actions.jpg: a row of frames for each simulated action."""

from pathlib import Path

import numpy as np
from PIL import Image

import handcast
from handcast.media.images import resize
from handcast.media.overlay import draw_caption
from handcast.simulation.actions import ACTIONS

if __name__ == "__main__":
    rows = []
    for episode in handcast.simulate(len(ACTIONS), seed=4, size=(320, 560)):
        contact = min(episode.point_frame, len(episode) // 3)
        frames = [0, *np.linspace(contact, episode.end_frame - 6, 5).astype(int).tolist()]
        rows.append(np.hstack([resize(episode.video[frame], (160, 280)) for frame in frames]))
        draw_caption(rows[-1][:, :700], episode.text)
    Image.fromarray(np.vstack(rows)).save(Path(__file__).parent.parent / "docs/images/actions.jpg", quality=80)
