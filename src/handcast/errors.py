"""The error for mistakes that a user can fix."""

from collections.abc import Iterator
from contextlib import contextmanager


class HandcastError(ValueError):
    """A fault in the user's input. The message is one line that names the cause and the fix."""


@contextmanager
def naming(subject: object) -> Iterator[None]:
    """Start the message of any `HandcastError` raised inside with the file or episode that it is about."""
    try:
        yield
    except HandcastError as error:
        if str(error).startswith(str(subject)):
            raise
        raise HandcastError(f"{subject}: {error}") from error


def check_version(subject: object, found: object, supported: int) -> None:
    """Refuse a file whose format version this release does not know."""
    if not isinstance(found, int) or not 1 <= found <= supported:
        raise HandcastError(
            f"{subject} has format version {found}, and this release reads up to {supported}; upgrade handcast"
        )
