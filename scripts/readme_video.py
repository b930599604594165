"""Make the README's video, from the first picture and the sentence of a simulated scene in which the forecast succeeds.

python scripts/readme_video.py docs/images/video.gif
"""

import sys

from PIL import Image, ImageDraw

import handcast
from handcast.simulation.episodes import Simulator

if __name__ == "__main__":
    episode, frames = Simulator(2, (384, 672)).episode(20), []
    for picture in handcast.load("world-small").generate(episode[:1], horizon="auto").video.pixels[::2]:
        frames.append(canvas := Image.new("RGB", (504, 316)))
        canvas.paste(Image.fromarray(picture).resize((504, 288), Image.Resampling.LANCZOS))
        ImageDraw.Draw(canvas).text((252, 302), f'"{episode.text}"', anchor="mm", font_size=16)
    palette = frames[-1].quantize(200)
    first, *later = (frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames)
    first.save(sys.argv[1], save_all=True, append_images=later, duration=[600, *[67] * (len(later) - 1), 800], loop=0)
