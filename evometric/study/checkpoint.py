"""Checkpoints: an evolution's state as bytes, which contain arrays and JSON but no pickle."""

import io
import logging
import time

from evometric.evolution.loop import State
from evometric.storage.archive import Archive, write_archive

logger = logging.getLogger(__name__)

# Minimum checkpoint interval, as a multiple of the setup time, because resuming repeats the setup.
MIN_INTERVAL_FACTOR = 5


class CheckpointInterrupt(Exception):
    """Raised from the generation callback to stop a fit and return its checkpoint."""

    def __init__(self, checkpoint: bytes) -> None:
        self.checkpoint = checkpoint


class CheckpointTimer:
    """Pauses a run after `seconds`, or after every generation if `seconds` is 0."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._start_time = time.monotonic()
        self._deadline: float | None = None

    def pause_if_due(self, state: State) -> None:
        now = time.monotonic()
        if self._deadline is None:  # First generation: the setup has just ended.
            self._deadline = now + max(
                self._seconds, MIN_INTERVAL_FACTOR * (now - self._start_time)
            )
        if self._seconds == 0 or now >= self._deadline:
            raise CheckpointInterrupt(serialize_state(state))


def serialize_state(state: State) -> bytes:
    buffer = io.BytesIO()
    write_archive(buffer, vars(state))
    return buffer.getvalue()


def deserialize_state(checkpoint: bytes) -> State | None:
    """Return the state, or None if the checkpoint is corrupt."""
    try:
        return State(**Archive(io.BytesIO(checkpoint)).read_content())
    except Exception:  # NumPy and zipfile raise many exception types for corrupt input.
        logger.warning("Discarding a corrupt checkpoint.", exc_info=True)
        return None
