"""What a file may ask us to allocate. Each is checked against the file's header, before anything is read."""

from handcast.errors import HandcastError

# Of one episode file: over nine hours at 30 frames a second.
MOST_FRAMES = 1_000_000
MOST_PIXELS = 128_000_000
# Of the arrays in one .npz, unpacked.
MOST_BYTES = 4 * 2**30


def check_picture_size(subject: object, width: int, height: int) -> None:
    if width * height > MOST_PIXELS:
        raise HandcastError(
            f"{subject} is {width}×{height}, over the limit of {MOST_PIXELS // 10**6} megapixels; shrink it"
        )
