"""The one error that users see."""


class InputError(ValueError):
    """A file, table, model or setting that cannot be used. The message says why, and what to do."""
