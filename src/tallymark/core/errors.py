"""The errors that Tallymark raises on purpose."""

from collections.abc import Iterable
from importlib import import_module
from types import ModuleType


class EvalError(Exception):
    """The base of every Tallymark error. If it stopped a run, `run_id` names that run."""

    run_id: str | None = None
    """The stored run that this error stopped, if any."""


class UsageError(EvalError, ValueError):
    """An argument is wrong, or does not fit the data. It is raised before any money is spent."""


class NotFoundError(UsageError):
    """There is nothing by that name or id."""


class DatasetError(UsageError):
    """A dataset is missing, broken or ambiguous. The message names the place and a remedy."""


class NoSuchColumnError(DatasetError):
    """A dataset lacks an input column, or one that was named."""


class StoreError(EvalError):
    """The store could not be opened, read or written. What it held before is whole."""


class StoreFullError(StoreError):
    """The disk has no room for a write."""


class ConnectionLostError(StoreError):
    """The database server has dropped the connection, or cannot be reached."""


class ModelError(EvalError):
    """A call to a model gave nothing to use, even when it was tried again. Its case is an error."""


class ModelAccessError(ModelError):
    """No call to this model can work now, for its key, quota or address. It stops a run."""


class PlatformError(EvalError):
    """The team server could not be reached, or could not do what was asked."""


class PlatformNotConnectedError(PlatformError, UsageError):
    """A team server is needed, and none has been named."""


class SimulatedUserError(EvalError):
    """The model that plays a user failed, which is not the agent's fault."""


def suggest(word: str, choices: Iterable[str], likeness: float = 0.7) -> str:
    """Return a sentence, with a leading space, that offers the nearest choice; else nothing."""
    from difflib import get_close_matches

    known = {choice.lower(): choice for choice in choices}
    nearest = get_close_matches(word.lower()[:200], known, n=1, cutoff=likeness)
    return f" Did you mean {known[nearest[0]]!r}?" if nearest else ""


def optional_module(name: str, *, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(name)
    except ImportError as error:
        raise UsageError(
            f"{purpose} needs {name}, which could not be imported ({error}). "
            f'Install it with: pip install ".[{extra}]" (in your clone of Tallymark)'
        ) from error
