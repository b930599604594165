"""Arrays that are slow to compute, kept on disk under a key that names everything they depend on."""

import hashlib
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from handcast.files import atomic, cache_folder, content_digest
from handcast.media.video import Video, VideoFile


def cache_key(*parts: object) -> str:
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            part = (part.shape, hashlib.sha256(part.tobytes()).hexdigest())
        digest.update(repr(part).encode())
    return digest.hexdigest()


def cached(key: tuple[object, ...], compute: Callable[[], np.ndarray]) -> np.ndarray:
    """The array for `key`, memory-mapped. One file an entry, so several writers cannot clash."""
    name = cache_key(*key)
    path = cache_folder() / "features" / name[:2] / f"{name[2:40]}.npy"
    with suppress(FileNotFoundError, ValueError, EOFError):
        return np.load(path, mmap_mode="r")
    array = compute()
    with atomic(path) as draft:
        np.save(draft, array)
    return array


def video_key(video: Video) -> tuple[object, ...]:
    """What a video's pixels depend on."""
    if not isinstance(video, VideoFile):
        return tuple(video)
    key = content_digest(video.require_path()), video.playback, video.upright_size, video.crop, video.times
    return key if video.lens is None else (*key, video.lens)
