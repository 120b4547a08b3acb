"""The errors that the library raises on purpose."""


class Error(Exception):
    """Base of every error whose message is meant for the user."""


class ModelError(Error):
    """A file is not a usable model, or a model cannot be written."""


class UsageError(Error):
    """A call asks for something that does not exist or cannot be done."""


class RewriteError(Error):
    """The rules did not settle, or left a broken graph."""


OUT_OF_MEMORY = "there is not enough memory"
