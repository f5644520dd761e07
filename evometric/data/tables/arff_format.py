"""Parses Weka's ARFF, and KEEL's dialect of it."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import arff
import pandas as pd

from evometric.exceptions import DataError

_QUOTED = r"'(?:\\.|[^'\\])*'" + r'|"(?:\\.|[^"\\])*"'
_VALUE = re.compile(rf"{_QUOTED}|[^\s,]+")
_ATTRIBUTE = re.compile(rf"(?i)@attribute\s+({_QUOTED}|[^\s{{]++)\s*(\{{.*|[a-z]+)\s*(.*)")
_KEEL_ROLE = re.compile(r"(?i)@(input|output)s?\s+(.*)")
_KEEL_MISSING = re.compile(r"(?<![^\s,])<null>(?![^\s,])")
# Weka declares dates with the patterns of Java's SimpleDateFormat.
_JAVA_TOKEN = re.compile(r"'([^']*)'|([A-Za-z])\2*")
_STRPTIME_CODES = {
    **{"yy": "%y", "y": "%Y", "MM": "%m", "MMM": "%b", "MMMM": "%B", "M": "%m", "d": "%d"},
    **{"D": "%j", "EEEE": "%A", "E": "%a", "H": "%H", "h": "%I", "a": "%p", "m": "%M"},
    **{"s": "%S", "S": "%f", "z": "", "Z": "", "X": ""},
}


class ArffContent(NamedTuple):
    frame: pd.DataFrame
    nominal: tuple[str, ...]
    date_formats: dict[str, str]  # strptime formats without the time zone, by column name.
    target: str | None


def is_arff(lines: Iterable[str]) -> bool:
    statements = (line.strip().lower() for line in lines)
    first_statement = next((line for line in statements if line and not line.startswith("%")), "")
    return first_statement.startswith("@relation")


def parse_arff(lines: Iterable[str]) -> ArffContent:
    date_formats: dict[str, str] = {}
    names_by_role: dict[str, list[str]] = {}

    def normalize_line(line: str) -> str:
        """Rewrite the Weka and KEEL syntax that liac-arff rejects."""
        line = line.removeprefix("\ufeff").strip()
        if role_match := _KEEL_ROLE.fullmatch(line):
            names_by_role[role_match[1].lower()] = [
                _strip_quotes(name) for name in _VALUE.findall(role_match[2])
            ]
            return ""
        if attribute_match := _ATTRIBUTE.fullmatch(line):
            name, column_type, type_argument = attribute_match.groups()
            if column_type.lower() == "date":
                column_type = "string"
                if date_format := _convert_date_format(_strip_quotes(type_argument)):
                    date_formats[_strip_quotes(name)] = date_format
            elif column_type.lower() == "integer":  # liac-arff would truncate 4.87.
                column_type = "numeric"
            line = f"@attribute {name} {column_type}"
        if line.startswith(("@", "%", "{")):
            return line.replace("\t", " ")
        if "<null>" in line:
            line = _KEEL_MISSING.sub("?", line)
        return line if "," in line and "\t" not in line else ",".join(_VALUE.findall(line))

    arff_data = arff.load(map(normalize_line, lines))
    frame = pd.DataFrame(arff_data["data"], columns=[name for name, _ in arff_data["attributes"]])
    if len(names_by_role) == 2:
        frame = frame.loc[
            :, frame.columns.isin([*names_by_role["input"], *names_by_role["output"]])
        ]
    nominal_columns = tuple(
        name for name, values in arff_data["attributes"] if isinstance(values, list)
    )
    output_names = names_by_role.get("output", [])
    return ArffContent(
        frame, nominal_columns, date_formats, output_names[0] if len(output_names) == 1 else None
    )


def _strip_quotes(text: str) -> str:
    return text[1:-1].replace("\\'", "'") if text.startswith(("'", '"')) else text


def _convert_date_format(pattern: str) -> str | None:
    """Return the strptime format for a Java pattern, or None if it has no year."""

    def convert_token(token: re.Match[str]) -> str:
        if token[2] is None:
            return token[1]
        if token[2] not in _STRPTIME_CODES:
            raise DataError(
                f"the date format {pattern!r} has the unsupported field {token[0]!r}. "
                "Use the format yyyy-MM-dd."
            )
        return _STRPTIME_CODES.get(token[0], _STRPTIME_CODES[token[2]])

    if "y" not in pattern.lower():
        return None
    return " ".join(_JAVA_TOKEN.sub(convert_token, pattern.replace("'Z'", "")).split())
