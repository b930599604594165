"""Downloads that show their progress, give up when they stall, and yield to Ctrl+C.

Each runs in a process of its own. The hub's client waits for its threads before it lets an interrupt through, and
makes some requests with no time limit; a process can always be stopped.
"""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from handcast.errors import HandcastError
from handcast.progress import download_progress

_PATIENCE = "HANDCAST_DOWNLOAD_TIMEOUT"


def run_download(what: str, arguments: Sequence[str], scratch: Path, measure: Callable[[], tuple[int, int]]) -> None:
    """Run Python with these arguments. `measure` gives the bytes so far and in all.

    The process's temporary files go into the folder `scratch`, and its output into the file `stdout` there.
    """
    patience, errors = _patience(), scratch / "stderr"
    with (scratch / "stdout").open("wb") as out, errors.open("wb") as err, download_progress(what) as show:
        process = subprocess.Popen(
            [sys.executable, "-P", *arguments],
            stdin=subprocess.PIPE,
            stdout=out,
            stderr=err,
            # The limit is ours. Some set the hub client's to years, which overflows a socket's.
            env=os.environ | {"TMPDIR": str(scratch), "HF_HUB_ETAG_TIMEOUT": "86400"},
        )
        with process:
            try:
                arrived, since = (0, 0), time.monotonic()
                while process.returncode is None:
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(0.2)
                    if (now := measure()) != arrived:
                        arrived, since = now, time.monotonic()
                    elif process.returncode is None and time.monotonic() - since > patience:
                        raise HandcastError(f"nothing arrived for {patience:g} s, the limit that {_PATIENCE} sets")
                    show(*arrived)
            finally:
                process.kill()
    if process.returncode:
        raise HandcastError((errors.read_text("utf-8", "replace").strip().splitlines() or ["it was stopped"])[-1])


def _patience() -> float:
    try:
        return float(os.environ.get(_PATIENCE) or 60)
    except ValueError as error:
        raise HandcastError(f"{_PATIENCE} is not a number of seconds") from error
