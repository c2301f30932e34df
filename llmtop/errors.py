"""The one error that users are shown."""


class UserError(Exception):
    """Wrong usage or an unusable source. Its message is one line, and names the cause."""
