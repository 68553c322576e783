"""Errors whose text is written for the user: it names the cause and, where there is one, the fix."""


class RaiderError(Exception):
    exit_code = 1


class UsageError(RaiderError):
    exit_code = 2


class ConfigError(RaiderError):
    exit_code = 3


class SessionInUseError(RaiderError):
    exit_code = 4


class RunError(RaiderError):
    """Ends a run as failed. `reason` is the keyword that machine output shows."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class JournalError(RaiderError):
    """Interrupts a run whose journal cannot be written."""


def needs_extra(subject: str, extra: str) -> str:
    """The package is on no index, so an extra is installed from the checkout."""
    return f"{subject} needs an extra: run `pip install '.[{extra}]'` in the Raider Hall checkout"


class Note(str):
    """A message that goes where warnings go, although nothing is wrong."""


def label_of(message: str) -> str:
    return "note" if isinstance(message, Note) else "warning"
