"""The command line distinguishes a user's mistake from a bug."""

import errno
from pathlib import Path

import pytest

from evometric.exceptions import DataError, ParameterError, StorageError
from evometric.experiment import FailedRuns


@pytest.fixture(autouse=True)
def unset_traceback_variable(monkeypatch):
    monkeypatch.delenv("EVOMETRIC_TRACEBACK", raising=False)


@pytest.fixture
def run_with_error(run_command, monkeypatch):
    """Runs `evometric run` on an experiment that raises `error`: (status, last line of stderr)."""

    def run_failing_study(error):
        def raise_error(*args, **kwargs):
            raise error

        monkeypatch.setattr("evometric.experiment.run_experiment", raise_error)
        Path("study.yaml").write_text("data: iris\nseeds: 1\noutput: results")
        status, _, stderr = run_command("run", "study.yaml")
        assert "Traceback" not in stderr
        return status, stderr.splitlines()[-1]

    return run_failing_study


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (ParameterError("p=0 is not valid."), "p=0 is not valid."),
        (DataError("y is empty."), "y is empty."),
        (StorageError("m.evo is corrupt."), "m.evo is corrupt."),
        (FailedRuns("2 runs failed."), "2 runs failed."),
        (OSError(errno.ENOSPC, "No space left", "m.evo"), "m.evo: No space left."),
        (MemoryError(), "out of memory. Use fewer rows or columns."),
        (ImportError("Install the dask extra."), "Install the dask extra."),
        (ModuleNotFoundError("No module named 'xlrd'", name="xlrd"), "No module named 'xlrd'"),
    ],
)
def test_user_error_prints_only_message(error, message, run_with_error, caplog):
    assert run_with_error(error) == (1, f"Error: {message}")
    assert not any(record.exc_info for record in caplog.records)


@pytest.mark.parametrize(
    ("error", "description"),
    [
        (ValueError("shapes differ:\n(2,) and (3,)."), "ValueError: shapes differ: (2,) and (3,)"),
        (RuntimeError("no threads"), "RuntimeError: no threads"),
        (KeyError("best"), "KeyError: 'best'"),
        (AssertionError(), "AssertionError"),
        (ImportError("cannot import", name="evometric.study"), "ImportError: cannot import"),
    ],
)
def test_unexpected_error_prints_one_line_and_logs_traceback(
    error, description, run_with_error, caplog
):
    assert run_with_error(error) == (
        1,
        f"Unexpected error in evometric or a plug-in: {description}. "
        "Set EVOMETRIC_TRACEBACK=1 to show the traceback.",
    )
    assert caplog.records[-1].exc_info[1] is error
    assert "in raise_error" in caplog.text


@pytest.mark.parametrize("error", [ParameterError("p=0 is not valid."), KeyError("best")])
def test_traceback_variable_reraises_error(error, run_with_error, monkeypatch):
    monkeypatch.setenv("EVOMETRIC_TRACEBACK", "1")
    with pytest.raises(type(error)):
        run_with_error(error)


@pytest.mark.parametrize(
    ("source", "error_type"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("def", "SyntaxError"),
        ("from evometric import missing_name", "ImportError"),
        ("raise SystemExit(3)", "SystemExit"),
        (None, "FileNotFoundError"),
    ],
)
def test_plugin_load_failure_is_user_error(source, error_type, run_command):
    if source is not None:
        Path("plugin.py").write_text(source)
    status, _, stderr = run_command("run", "study.yaml", "--plugin", "plugin.py")
    assert status == 1
    assert stderr.startswith(f"Error: --plugin plugin.py failed to load: {error_type}")
