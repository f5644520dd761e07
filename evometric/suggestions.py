"""Spelling suggestions for error messages about an invalid name."""

import difflib
from collections.abc import Iterable


def find_closest_name(name: object, valid_names: Iterable[object]) -> str | None:
    """Return the valid name most similar to `name`, ignoring case, or None if none is similar."""
    names_by_lowercase = {str(valid_name).lower(): str(valid_name) for valid_name in valid_names}
    matches = difflib.get_close_matches(str(name).lower(), names_by_lowercase, n=1)
    return names_by_lowercase[matches[0]] if matches else None


def format_suggestion(name: object, valid_names: Iterable[object]) -> str:
    """Return a sentence that suggests the closest valid name, or else lists the valid names."""
    name_strings = list(map(str, valid_names))
    if closest_name := find_closest_name(name, name_strings):
        return f"Did you mean {closest_name!r}?"
    choices_text = ", ".join(name_strings[:15]) + (", ..." if len(name_strings) > 15 else "")
    return f"Choose from: {choices_text}." if name_strings else "No names are valid here."
