"""Messages, tables and progress. User text is never interpreted as markup or control codes."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text


@contextmanager
def use_strict_stdout() -> Iterator[None]:
    """Make standard output write everything or raise, and escape what it cannot encode.

    The default stream does neither. With PYTHONUNBUFFERED, it drops the rest of a short write.
    """
    sys.stdout.flush()
    with (
        open(
            sys.stdout.fileno(),
            "w",
            encoding=sys.stdout.encoding,
            errors="backslashreplace",
            closefd=False,
        ) as strict_stdout,
        redirect_stdout(strict_stdout),
    ):
        yield


def _create_console(**options: Any) -> "Console":
    from rich.console import Console

    return Console(**options)


def _to_printable_text(value: object) -> "Text":
    from rich.text import Text

    return Text("".join(c if c.isprintable() or c == "\n" else "�" for c in str(value)))


def print_result(text: object, style: str = "") -> None:
    """Print to standard output."""
    _create_console().print(_to_printable_text(text), style=style, soft_wrap=True)


def print_message(text: object, style: str = "") -> None:
    """Print to standard error, so that redirected results contain no status messages."""
    _create_console(stderr=True).print(_to_printable_text(text), style=style, soft_wrap=True)


def print_table(header: Iterable[object], rows: Iterable[Sequence[object]]) -> None:
    from rich import box
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for i, column_title in enumerate(header):
        table.add_column(
            _to_printable_text(column_title),
            justify="right" if i else "left",
            overflow="fold",
            no_wrap=i > 0,
        )
    for row in rows:
        table.add_row(*map(_to_printable_text, row))
    console = _create_console()
    (console if console.is_terminal else _create_console(width=200)).print(table)


@contextmanager
def show_progress_bar(description: str) -> Iterator[Callable[[int, int], None]]:
    """Show a bar, and yield a function to call with the completed and total step counts."""
    from rich.progress import MofNCompleteColumn, Progress

    console = _create_console(stderr=True)
    with Progress(
        *Progress.get_default_columns(), MofNCompleteColumn(), console=console
    ) as progress_bar:
        task_id = progress_bar.add_task(description, total=None)
        yield lambda completed, total: progress_bar.update(
            task_id, completed=completed, total=total
        )
