"""Make the README's animation from three of the demo's scenes in which the forecast succeeds.

python scripts/readme_animation.py docs/images/demo.gif
"""

import sys

from PIL import Image, ImageDraw

import handcast
from handcast.export.overlay import comparison_frames
from handcast.simulation.episodes import Simulator

if __name__ == "__main__":
    model, frames, pauses = handcast.load(), [], []
    for scene in (0, 20, 13):
        episode = Simulator(2, (384, 672)).episode(scene)
        prediction, pictures = model.predict(episode[:1], horizon="auto"), []
        shown = list(comparison_frames(prediction, episode))
        for picture in shown[:-1:3] + shown[-1:]:
            pictures.append(canvas := Image.new("RGB", (840, 268)))
            canvas.paste(Image.fromarray(picture).resize((840, 240), Image.Resampling.LANCZOS))
            ImageDraw.Draw(canvas).text((420, 254), f'"{episode.text}"', anchor="mm", font_size=16)
        palette = pictures[-1].quantize(96, Image.Quantize.FASTOCTREE)
        frames += [picture.quantize(palette=palette, dither=Image.Dither.NONE) for picture in pictures]
        pauses += [500] + [100] * (len(pictures) - 2) + [700]
    frames[0].save(sys.argv[1], save_all=True, append_images=frames[1:], duration=pauses, loop=0)
