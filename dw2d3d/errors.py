"""Errors that the commands print as a short message, with no traceback."""

from collections.abc import Iterator
from contextlib import contextmanager

NEEDS_IMAGES = ", and this detector needs the camera's images"  # a `need` of MissingData


class UserError(ValueError):
    """A fault in a user's data, config or command."""


class MissingData(UserError):
    """A data set lacks a file or folder."""

    def __init__(self, path: object, layout: str, need: str = "") -> None:
        super().__init__(path, layout, need)

    def __str__(self) -> str:
        return "{0} is missing{2}. The expected layout is:\n{1}".format(*self.args)


@contextmanager
def blaming_config(part: str) -> Iterator[None]:
    """Detectron2 checks its keys by assertions and look-ups, as it builds each part."""
    try:
        yield
    except UserError:
        raise
    except (AssertionError, AttributeError, LookupError, ValueError) as error:
        raise UserError(f"the config does not describe a valid {part}: {error!r}") from error
