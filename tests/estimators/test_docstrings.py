"""Each public docstring lists the parameters of its signature, with their types and defaults."""

import ast
import inspect
import re

import pytest

import evometric

PUBLIC_CALLABLES = {name: getattr(evometric, name) for name in evometric.__all__}
PUBLIC_CALLABLES |= {
    f"{name}.{method_name}": method
    for name, cls in PUBLIC_CALLABLES.items()
    if inspect.isclass(cls)
    for method_name, method in inspect.getmembers(cls, inspect.isfunction)
    if method.__module__.startswith("evometric.") and not method_name.startswith("_")
}
del PUBLIC_CALLABLES["TableModel.fit_table"]  # Internal: only the command line calls it.


def parse_parameters(docstring):
    """Return the name and the type text of each described entry of the Parameters section."""
    section_match = re.search(r"^Parameters\n-+\n(.*?)(?=\n\n\w+\n-+\n|\Z)", docstring, re.M | re.S)
    return re.findall(r"^\**(\w+) : (.+)\n    \S", section_match[1], re.M) if section_match else []


@pytest.mark.parametrize("name", PUBLIC_CALLABLES)
def test_docstring_matches_signature(name):
    docstring = inspect.getdoc(PUBLIC_CALLABLES[name]) or ""
    parameters = dict(inspect.signature(PUBLIC_CALLABLES[name]).parameters)
    parameters.pop("self", None)
    parameter_entries = parse_parameters(docstring)
    assert not re.search(r"^\$", docstring, re.M), "A placeholder was not expanded."
    assert sorted(parameter_name for parameter_name, _ in parameter_entries) == sorted(parameters)
    for parameter_name, type_text in parameter_entries:
        _, _, default_text = type_text.partition(", default=")
        expected = parameters[parameter_name].default
        if expected is inspect.Parameter.empty:
            assert not default_text, parameter_name
        elif callable(expected):  # A function has no literal, so any description is accepted.
            assert default_text, parameter_name
        else:
            assert default_text and ast.literal_eval(default_text) == expected, parameter_name
