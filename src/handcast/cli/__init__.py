"""The `handcast` command. Each module in `commands` is one subcommand, whose `main` gives its options."""

import atexit
import gc
import io
import pkgutil
import sys
from collections.abc import Sequence
from importlib import import_module

import tyro

from handcast.cli import commands
from handcast.errors import HandcastError
from handcast.progress import note


def main(arguments: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A caption may hold what the terminal's encoding cannot.
        sys.stdout.reconfigure(errors="backslashreplace")
    if arguments is None:
        # The process is ours. Going through all that is imported, as it starts and as it ends, takes a second.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    subcommands = {
        module.name.rstrip("_"): import_module(f"{commands.__name__}.{module.name}").main
        for module in pkgutil.iter_modules(commands.__path__)
    }
    try:
        tyro.extras.subcommand_cli_from_dict(
            subcommands,
            prog="handcast",
            description="Forecast what hands do next.",
            args=arguments,
            config=(tyro.conf.FlagCreatePairsOff, tyro.conf.DisallowNone),
        )
    except (HandcastError, OSError) as error:
        note(f"error: {error}")
        sys.exit(1)
    except KeyboardInterrupt:
        note("interrupted")
        sys.exit(130)
