"""Atomic file writes."""

import errno
import os
import stat
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from evometric.exceptions import StorageError


@contextmanager
def open_atomic(path: Path) -> Iterator[IO[bytes]]:
    """Open a file for writing that replaces `path` atomically when it is closed without error.

    Symbolic links and permissions are preserved. A pipe or a device cannot be replaced, so it is
    written directly.
    """
    try:
        is_special_file = path.exists() and not path.is_file()
        with path.open("wb") if is_special_file else _open_replacement(path.resolve()) as file:
            yield file
    except OSError as error:
        # Report the user's path instead of the temporary file's.
        raise OSError(error.errno, error.strerror, str(path)) from None


@contextmanager
def _open_replacement(path: Path) -> Iterator[IO[bytes]]:
    old_stat = path.stat() if path.exists() else None
    if old_stat and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, "the file is read-only. Choose another path")
    temporary_path = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        # Mode 0o600 keeps the content private until the replaced file's permissions are copied.
        temporary_path.touch(0o600 if old_stat else 0o666, exist_ok=False)
        with temporary_path.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if old_stat:
            _copy_permissions(old_stat, temporary_path)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def _copy_permissions(old_stat: os.stat_result, temporary_path: Path) -> None:
    if hasattr(os, "chown"):
        # Two calls: a group member may set the group, but only root may set the owner.
        with suppress(OSError):
            os.chown(temporary_path, -1, old_stat.st_gid)
            os.chown(temporary_path, old_stat.st_uid, -1)
    temporary_path.chmod(stat.S_IMODE(old_stat.st_mode))


def write_bytes_atomic(path: Path, content: bytes) -> None:
    with open_atomic(path) as file:
        file.write(content)


def check_output_is_not_input(output: Path, inputs: Iterable[Path]) -> None:
    for path in inputs:
        if output.exists() and path.exists() and output.samefile(path):
            raise StorageError(
                f"Writing {output} would overwrite the input {path}. Choose another output path."
            )
