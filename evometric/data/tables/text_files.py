"""Opens text files, optionally compressed."""

import bz2
import gzip
import io
import lzma
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import webencodings

from evometric.exceptions import DataError, ParameterError


def _open_single_member(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        # macOS Finder adds hidden files and a __MACOSX directory to every archive.
        member_names = [entry.filename for entry in archive.infolist() if not entry.is_dir()]
        visible_names = [name for name in member_names if not Path(name).name.startswith(".")]
        if len(visible_names) != 1:
            raise DataError(
                f"the archive contains {len(visible_names)} files, expected 1. Extract the "
                "table first."
            )
        return archive.open(visible_names[0])


OPENERS_BY_SUFFIX: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _open_single_member,
}


def open_bytes(path: Path) -> IO[bytes]:
    opener = OPENERS_BY_SUFFIX.get(path.suffix.lower())
    return opener(path) if opener else path.open("rb")


def detect_encoding(path: Path) -> str:
    """Return the encoding that the file's byte-order mark indicates, or else UTF-8."""
    with open_bytes(path) as file:
        return str(webencodings.decode(file.read(3), "utf-8")[1].name)


def open_text(path: Path, encoding: str) -> IO[str]:
    file = open_bytes(path)
    try:
        return io.TextIOWrapper(file, encoding)
    except LookupError:
        file.close()
        raise ParameterError(
            f"encoding={encoding!r} is not a text encoding. Use one such as 'utf-8' or 'cp1252'."
        ) from None
