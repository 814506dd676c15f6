"""The errors that a user can cause or fix. Each class declares its exit status and its HTTP status."""

WSL_REQUIRED_MESSAGE = "item2vec runs on Linux and macOS. On Windows, install and run it inside WSL (`wsl --install`)."


class Item2VecError(Exception):
    """The message gives the cause and the remedy. `field` is the name of the invalid parameter, if there is one."""

    exit_status = 1
    http_status = 503

    def __init__(self, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.field = field


class InputError(Item2VecError, ValueError):
    """A file, an option or a parameter is invalid."""

    exit_status = 2
    http_status = 422


class NotFoundError(InputError):
    """No rule, version or item has this name."""

    http_status = 404


class UnknownItemError(NotFoundError):
    """Neither the orders nor the catalogue have this item."""

    def __init__(self, item_id: str) -> None:
        super().__init__(f"No item has the id {item_id!r}. Ids are matched exactly, as in the export.", "item_id")


class ConflictError(InputError):
    """The store's current state does not allow the operation."""

    http_status = 409


class NoModelError(InputError):
    """Nothing has been published yet."""

    http_status = 503


class StoreError(Item2VecError):
    """The store is unreachable, unwritable or corrupt."""


class CorruptionError(StoreError):
    """A file of the store is missing, or its content is invalid."""


class QualityError(Item2VecError):
    """A model was trained, but is clearly worse than the live one."""

    exit_status = 3
