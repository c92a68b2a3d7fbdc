"""Errors that the commands print as a short message, with no traceback."""


class UserError(ValueError):
    """A fault in a user's data, config or command."""


class MissingData(UserError):
    """A data set lacks a file or folder."""

    def __init__(self, path: object, layout: str) -> None:
        super().__init__(path, layout)

    def __str__(self) -> str:
        return "{} is missing. The expected layout is:\n{}".format(*self.args)
