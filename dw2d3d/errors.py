class UserError(ValueError):
    """A fault in a user's data, config or command, which the commands print with no traceback."""
