"""What can go wrong. Each exception's text is the daemon's message, where there is one."""


class Error(Exception):
    """The base of all of these, and any failure that has no class of its own."""


class Invalid(Error, ValueError):
    """A wrong tensor, type or shape."""


class NotFound(Error, LookupError):
    """No such model."""


class Busy(Error):
    """The model's queue is full."""


class Timeout(Error, TimeoutError):
    """The client's timeout has passed."""


class Denied(Error, PermissionError):
    """This user may not do that."""


class ModelFailed(Error):
    """The model could not be loaded."""


class Limit(Error):
    """Past a limit on size, count or memory, or past a decoder's context."""


class Unavailable(Error, ConnectionError):
    """There is no daemon, it is stopping, or it closed the connection."""


BY_STATUS: dict[int, type[Error]] = {
    1: Invalid,
    2: NotFound,
    3: Busy,
    4: Timeout,
    5: Denied,
    6: ModelFailed,
    9: Limit,
    10: Unavailable,
}
