"""The entries of a config's `data`, and their expansion to one entry for each data set."""

import os
from collections import defaultdict
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from evometric.data.tables.read_options import ReadOptions, to_list
from evometric.study.bundled import BUNDLED_DATASETS
from evometric.study.config_source import ConfigSource, Location
from evometric.study.file_patterns import find_data_files, has_wildcard
from evometric.suggestions import format_suggestion

NO_TARGET = ""  # The value of `target: false`, which overrides a file format's default target.
_BUNDLED_DATA_KEYS = {"name", "task"}
_SINGLE_DATASET_KEYS = ("name", "test")

OpenMLIds = Annotated[
    list[Annotated[int, Field(gt=0, strict=True)]],
    Field(min_length=1),
    BeforeValidator(to_list),
]


class DataConfig(ReadOptions):
    """An entry of `data`. Without `path` and `openml`, its `name` is a bundled data set's."""

    target: Annotated[
        str | None, BeforeValidator(lambda value: NO_TARGET if value is False else value)
    ] = None
    path: Path | None = None
    openml: OpenMLIds | None = None  # After `expand_data_entries`, a list of one id.
    name: str | None = None  # An OpenML data set gets its default name when it is loaded.
    test: Path | None = None
    fold_column: Annotated[str, Field(min_length=1)] | None = None

    @property
    def is_bundled(self) -> bool:
        return self.path is None and self.openml is None


def parse_data_entry(entry: Any) -> Any:
    """Convert a bare string, which is a bundled data set or a path, to a mapping."""
    if not isinstance(entry, str | Path):
        return entry
    if str(entry).lower() in BUNDLED_DATASETS:
        return {"name": str(entry).lower()}
    if not Path(entry).suffix and "/" not in str(entry) and not has_wildcard(Path(entry)):
        raise ValueError(
            f"{entry!r} is not a bundled data set. {format_suggestion(entry, BUNDLED_DATASETS)} "
            "For a file, write {path: FILE, target: COLUMN}."
        )
    return {"path": entry}


def expand_data_entries(entries: list[DataConfig], source: ConfigSource) -> list[DataConfig]:
    """Return an entry for each data set, with paths relative to the config and a unique name."""
    datasets: list[tuple[int, DataConfig]] = []  # Each with the index of its entry.
    for i, entry in enumerate(entries):
        _check_source_keys(entry, source, ("data", i))
        datasets += [(i, data) for data in _expand_entry(entry, source, ("data", i))]
    _name_glob_matches([data for _, data in datasets])
    identifiers = set()
    for i, data in datasets:
        identifier = data.name or tuple(data.openml or ())
        if identifier in identifiers:
            message = f"duplicate data set name {data.name!r}. Set a unique `name` for each."
            if data.name is None:
                message = f"OpenML data set {identifier[0]} is listed twice. Remove one."
            raise source.build_error(["data", i], message)
        identifiers.add(identifier)
    return [data for _, data in datasets]


def _check_source_keys(entry: DataConfig, source: ConfigSource, location: Location) -> None:
    """Require one source of rows, and reject the keys that do not apply to it."""
    if entry.is_bundled:
        if entry.name not in BUNDLED_DATASETS:
            message = "set `path`, `openml`, or `name` to a bundled data set."
            raise source.build_error(location, message)
        specified_keys = set(entry.model_dump(exclude_defaults=True))
        if unused_keys := sorted(specified_keys - _BUNDLED_DATA_KEYS):
            message = "does not apply to a bundled data set. Remove this key, or set `path`."
            raise source.build_error([*location, unused_keys[0]], message)
    for key, other_key in (("path", "openml"), ("test", "openml"), ("test", "fold_column")):
        if getattr(entry, key) and getattr(entry, other_key):
            message = f"cannot be combined with `{other_key}`. Remove one of them."
            raise source.build_error([*location, key], message)


def _expand_entry(entry: DataConfig, source: ConfigSource, location: Location) -> list[DataConfig]:
    """Return a copy of `entry` for each file or id. Only literal paths get their default name."""
    if entry.test:
        entry = entry.model_copy(update={"test": source.directory / entry.test.expanduser()})
    updates: list[dict[str, Any]]
    if entry.path is None:
        updates = [{"openml": [data_id]} for data_id in entry.openml or ()] or [{}]
    elif (path := source.directory / entry.path.expanduser()).exists() or not has_wildcard(
        entry.path
    ):
        updates = [{"path": path, "name": entry.name or _get_stem(path)}]
    else:
        paths = find_data_files(source.directory, entry.path.expanduser())
        updates = [{"path": path} for path in paths if path != Path(source.name)]
        if not updates:
            message = (
                f"no data file matches {str(entry.path)!r}, relative to "
                f"{source.directory.resolve()}. Correct the pattern."
            )
            raise source.build_error([*location, "path"], message)
    for key in _SINGLE_DATASET_KEYS:
        if len(updates) > 1 and getattr(entry, key):
            message = (
                f"applies to one data set, but this entry has {len(updates):,}. Remove this key, "
                "or write an entry for each."
            )
            raise source.build_error([*location, key], message)
    return [entry.model_copy(update=update) for update in updates]


def _get_stem(path: Path) -> str:
    return path.name.split(".")[0]


def _name_glob_matches(datasets: list[DataConfig]) -> None:
    """Name each unnamed file by its stem or, if that is not unique, by more of its path."""
    datasets_by_name = defaultdict(list)
    for data in datasets:
        datasets_by_name[data.name or (data.path and _get_stem(data.path))].append(data)
    for name, group in datasets_by_name.items():
        paths = [data.path.parent.resolve() / data.path.name for data in group if data.path]
        # A file that is listed twice keeps its stem, and so is rejected as a duplicate.
        is_ambiguous = len(group) > 1 and len(set(paths)) == len(paths) > 0
        names = _get_distinct_names(paths) if is_ambiguous else [str(name)] * len(paths)
        for data, default_name in zip([data for data in group if data.path], names, strict=True):
            data.name = data.name or default_name


def _get_distinct_names(paths: list[Path]) -> list[str]:
    """Return the paths relative to their common directory, with suffixes only if required."""
    common_directory = os.path.commonpath([path.parent for path in paths])
    relative_paths = [path.relative_to(common_directory) for path in paths]
    names = [(path.parent / _get_stem(path)).as_posix() for path in relative_paths]
    is_distinct = len(set(names)) == len(names) > 1
    return names if is_distinct else [path.as_posix() for path in relative_paths]
