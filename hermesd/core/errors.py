"""Failures that are expected. Their text says what failed and what to try next, to a person or a model."""


class HermesError(Exception):
    pass


class InvalidInput(HermesError):
    pass


class NotFound(HermesError):
    pass


class NoModel(HermesError):
    """No model can be used until the user sets one up."""


class StorageError(HermesError):
    pass


class TurnFailed(HermesError):
    """A slash command failed in a way that a script must not overlook, so the prompt itself fails."""


class Disconnected(HermesError):
    """The editor went away before it answered."""
