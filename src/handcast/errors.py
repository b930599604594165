"""The error for mistakes that a user can fix."""

import csv
from collections.abc import Iterator
from contextlib import contextmanager
from zipfile import BadZipFile

_MALFORMED = ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError, csv.Error, BadZipFile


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


@contextmanager
def parsing(subject: object, expected: str, *also: type[Exception]) -> Iterator[None]:
    """Turn what goes wrong in taking a file's contents apart into a message that names the file."""
    faults: tuple[type[Exception], ...] = (*_MALFORMED, *also)
    try:
        yield
    except HandcastError:
        raise
    except faults as error:
        reason = f"{type(error).__name__}: {str(error)[:100]}"
        raise HandcastError(
            f"{subject} is cut short or is not {expected} ({reason}); copy or download it again"
        ) from error


def failure(subject: object, error: Exception) -> str:
    """One line on why a file was skipped, even for a cause that nobody foresaw."""
    text = str(error) if isinstance(error, HandcastError | OSError) else f"{type(error).__name__}: {error}"
    return text if str(subject) in text else f"{subject}: {text}"


def check_version(subject: object, found: object, supported: int) -> None:
    """Refuse a file whose format version this release does not know."""
    if not isinstance(found, int) or not 1 <= found <= supported:
        raise HandcastError(
            f"{subject} has format version {found}, and this release reads up to {supported}; upgrade handcast"
        )
