"""The errors that a user's input can cause. Any other exception is a bug in evometric or a plug-in.

Each message names the cause and the fix, so the command line prints it without a traceback.
"""

__all__ = ["DataError", "EvometricError", "ParameterError", "StorageError"]


class EvometricError(ValueError):
    """Base class of the errors that a user's input causes."""


class ParameterError(EvometricError):
    """A parameter, option, config or plug-in is invalid, or does not apply."""


class DataError(EvometricError):
    """An array, target or table cannot be read or learned from."""


class StorageError(EvometricError):
    """A model file or results directory is damaged, too new, in use or in the way."""
