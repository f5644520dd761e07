"""A results directory's `study.json`, which lists the study's runs and files.

The directory may also contain user files. Only files that the manifest lists are ever replaced or
deleted.
"""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, StringConstraints

from evometric.exceptions import StorageError
from evometric.storage.files import write_bytes_atomic

FORMAT_VERSION = 3
MANIFEST_FILE = "study.json"
RUNS_DIRECTORY = "runs"

# The patterns prevent a manifest from naming a file outside its directory.
_RUN_KEY = r"^[0-9a-f]{20}$"
RunKey = Annotated[str, StringConstraints(pattern=_RUN_KEY)]
_REPORT_FILE = r"^((figures|iohprofiler)/([a-z0-9_-]+/)?)?[A-Za-z0-9_-]+\.[a-z]+$"
ReportFile = Annotated[str, StringConstraints(pattern=_REPORT_FILE)]


class Manifest(BaseModel):
    format: int = FORMAT_VERSION
    versions: dict[str, str]
    config: dict[str, Any]
    shuffled: bool  # True for the control of the study in the parent directory.
    conditions: list[dict[str, Any]]  # The `RunParameters` of each setting.
    selectors: dict[str, str]  # Each method's fingerprint, by label.
    runs: dict[RunKey, dict[str, Any]]  # The labels of each run in the config.
    # From other configs that were started in this directory. The report omits them.
    earlier_runs: list[RunKey]
    earlier_conditions: list[dict[str, Any]] = []
    report: list[ReportFile]

    @classmethod
    def read(cls, directory: Path) -> "Manifest":
        path = directory / MANIFEST_FILE
        if not path.exists():
            raise FileNotFoundError(
                f"{directory} is not a results directory: it has no {MANIFEST_FILE}."
            )
        try:
            content = json.loads(path.read_bytes())
            format_version = content["format"]
            if format_version == 1:
                return cls.model_validate(_migrate_format_1(content, directory))
            if format_version <= FORMAT_VERSION:
                return cls.model_validate(content)
        except (ValueError, KeyError, TypeError, RecursionError):
            raise StorageError(
                f"{path} is corrupt or was not written by a study. Move it, or set another "
                "`output`."
            ) from None
        raise StorageError(
            f"{directory} has results format {format_version}, but the newest supported format is "
            f"{FORMAT_VERSION}. Upgrade evometric."
        )

    @classmethod
    def read_if_exists(cls, directory: Path) -> "Manifest | None":
        return cls.read(directory) if (directory / MANIFEST_FILE).exists() else None

    def write(self, directory: Path) -> None:
        write_bytes_atomic(
            directory / MANIFEST_FILE, json.dumps(self.model_dump(), indent=1).encode()
        )

    def include_unreported(self, other: "Manifest") -> None:
        """Add the runs and conditions of `other` to `earlier_runs` and `earlier_conditions`."""
        keys = dict.fromkeys([*self.earlier_runs, *other.runs, *other.earlier_runs])
        self.earlier_runs = [key for key in keys if key not in self.runs]
        for run_parameters in [*other.conditions, *other.earlier_conditions]:
            if (
                run_parameters not in self.conditions
                and run_parameters not in self.earlier_conditions
            ):
                self.earlier_conditions.append(run_parameters)

    def list_files(self, directory: Path) -> list[Path]:
        """List every file that the study may have written, apart from the manifest."""
        keys = [*self.runs, *self.earlier_runs]
        path_getters = (get_record_path, get_checkpoint_path, get_model_path, get_log_path)
        run_files = [get_path(directory, key) for key in keys for get_path in path_getters]
        return [directory / name for name in self.report] + run_files


def get_record_path(directory: Path, key: str) -> Path:
    return directory / RUNS_DIRECTORY / f"{key}.json"


def get_checkpoint_path(directory: Path, key: str) -> Path:
    return directory / RUNS_DIRECTORY / f"{key}.npz"


def get_model_path(directory: Path, key: str) -> Path:
    return directory / RUNS_DIRECTORY / f"{key}.evo"


def get_log_path(directory: Path, key: str) -> Path:
    return directory / RUNS_DIRECTORY / f"{key}.log"


def check_paths_unused(directory: Path, names: Iterable[str]) -> None:
    """Raise StorageError if a file that the study did not write has one of `names`."""
    manifest = Manifest.read_if_exists(directory)
    report_files = manifest.report if manifest else []
    for name in names:
        path = directory / name
        if path.is_symlink() or (path.exists() and name not in report_files):
            raise StorageError(
                f"{path} was not written by a study and would be overwritten. Move it, or set "
                "another `output`."
            )


def _delete_files(directory: Path, names: Iterable[str]) -> None:
    """Delete report files, and the subdirectories that are empty without them."""
    for name in names:
        (directory / name).unlink(missing_ok=True)
        with suppress(OSError):
            for parent in Path(name).parents[:-1]:
                (directory / parent).rmdir()


def replace_report(directory: Path, files: Mapping[str, bytes]) -> None:
    """Write a report's files, and delete those that only the previous report had."""
    check_paths_unused(directory, files)
    manifest = Manifest.read(directory)
    _delete_files(directory, set(manifest.report) - set(files))
    # The manifest is written first, so an interrupted report leaves no unlisted file.
    manifest.report = list(files)
    manifest.write(directory)
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        write_bytes_atomic(directory / name, content)


_FORMAT_1_REPORT = re.compile(
    r"(results|history|statistics)\.csv|table\.tex|report\.html|convergence\.(png|pdf)"
    r"|figures/(convergence|success|dynamics|final|ranks|tradeoff|metric|rows|partitions)"
    r"(-\d+)?\.(png|pdf)"
)


def _migrate_format_1(content: dict[str, Any], directory: Path) -> dict[str, Any]:
    """Add the lists of files. Format 1 had none, but it wrote under fixed names."""
    paths = [*directory.glob("*"), *directory.glob("figures/*")]
    relative_paths = sorted(path.relative_to(directory).as_posix() for path in paths)
    stored_keys = {path.stem for path in directory.glob("runs/*") if re.match(_RUN_KEY, path.stem)}
    return content | {
        "format": FORMAT_VERSION,
        "shuffled": directory.name == "control" and content["config"]["control"],
        "earlier_runs": sorted(stored_keys - set(content["runs"])),
        "report": [name for name in relative_paths if _FORMAT_1_REPORT.fullmatch(name)],
    }
