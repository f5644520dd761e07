"""Glob patterns of data files."""

import glob
from pathlib import Path

from evometric.study.manifest import MANIFEST_FILE, Manifest


def has_wildcard(path: Path) -> bool:
    return any(character in str(path) for character in "*?[")


def find_data_files(directory: Path, pattern: Path) -> list[Path]:
    """Return the sorted files that match `pattern`, except hidden ones and those of a study."""
    parts = list(pattern.parts)
    # A directory that exists is literal, even if its name has brackets.
    while len(parts) > 1 and (directory / parts[0]).is_dir():
        directory /= parts.pop(0)
    # Unlike Path.glob, this skips hidden files.
    matches = glob.glob(str(Path(*parts)), root_dir=directory, recursive=True)  # noqa: PTH207
    paths = sorted({directory / match for match in matches if (directory / match).is_file()})
    # A study writes to its directory and to subdirectories of it.
    parents = {parent for path in paths for parent in path.resolve().parents}
    study_files = {path for parent in parents for path in _list_study_files(parent)}
    return [path for path in paths if path.resolve() not in study_files]


def _list_study_files(directory: Path) -> list[Path]:
    """Return the files that a study wrote, if `directory` is a results directory."""
    try:
        return [directory / MANIFEST_FILE, *Manifest.read(directory).list_files(directory)]
    except (OSError, ValueError):
        return []
