"""The options for reading a table, and the file formats to which each applies."""

from collections.abc import Collection
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from evometric.data.task import Task
from evometric.exceptions import ParameterError


def to_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


ColumnNames = Annotated[list[str], BeforeValidator(to_list)]


FILE_OPTIONS = ("header", "encoding", "separator", "decimal", "sheet")


class FileFormat(NamedTuple):
    description: str
    options: tuple[str, ...]  # The FILE_OPTIONS that apply to it.


DELIMITED = FileFormat("delimited text", ("header", "encoding", "separator", "decimal"))
WORKBOOK = FileFormat("a workbook", ("header", "decimal", "sheet"))
ARFF = FileFormat("an ARFF or KEEL file", ("encoding",))
LIBSVM = FileFormat("a LIBSVM file", ("encoding",))
PARQUET = FileFormat("a Parquet file", ())
NPZ = FileFormat("an npz file", ())
NPY = FileFormat("an npy file", ())
OPENML = FileFormat("an OpenML data set", ())
DATAFRAME = FileFormat("a DataFrame", ())


class ReadOptions(BaseModel):
    """Each field is a key under `data` in a config, and an option of `fit`."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    target: str | None = None
    header: bool = True
    task: Task | None = None
    id: ColumnNames = Field(default_factory=list)
    feature: ColumnNames = Field(default_factory=list)
    categorical: ColumnNames = Field(default_factory=list)
    drop: ColumnNames = Field(default_factory=list)
    groups: str | None = None
    keep_case: bool = False
    encoding: str | None = None
    separator: str | None = None
    decimal: Literal[".", ","] | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    sheet: str | None = None

    @staticmethod
    def from_dict(options: dict[str, Any]) -> "ReadOptions":
        """Validate `options`, and raise `ParameterError` for the first invalid one."""
        try:
            return ReadOptions(**options)
        except ValidationError as error:
            error_detail = error.errors()[0]
            raise ParameterError(
                f"{error_detail['loc'][0]}={error_detail['input']!r} is invalid. "
                f"{error_detail['msg']}."
            ) from None

    def validate_file_options(self, source: str, supported: Collection[str]) -> None:
        """Raise `ParameterError` if a file option is set that is not in `supported`."""
        for name, value in self.model_dump(exclude_defaults=True).items():
            if name in FILE_OPTIONS and name not in supported:
                flag = "--no-header" if name == "header" else f"--{name}"
                raise ParameterError(
                    f"{name}={value!r} ({flag}) does not apply to {source}. Remove the option."
                )
