"""What a person sees: progress and messages on stderr, tables on stdout."""

import io
import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from math import isnan
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from vemodels._support import progress


def tell(message: str) -> None:
    print(message, file=sys.stderr)


@contextmanager
def progress_bars(*titles: str) -> Iterator[list[progress.Progress]]:
    """Show a bar for each title, from its first report on. Without a terminal, print every 30 s."""
    console = Console(stderr=True)
    columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn()
    bars = Progress(
        *columns,
        TimeElapsedColumn(),
        TextColumn("{task.fields[note]}"),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    )

    def reporter(title: str) -> progress.Progress:
        task, last_told = bars.add_task(title, visible=False, note=""), 0.0

        def report(done: int, total: int) -> None:
            nonlocal last_told
            if done < bars.tasks[task].completed:
                bars.reset(task, note="")
            bars.update(task, completed=done, total=total, visible=True)
            elapsed = bars.tasks[task].elapsed or 0.0
            note = bars.tasks[task].fields["note"]
            if bars.disable and (title == titles[0] or note) and elapsed > last_told + 30:
                last_told = elapsed
                tell(f"{title}: {done:,} of {total:,}" + f", {note}" * bool(note))

        report.annotate = lambda text: bars.update(task, note=text)  # type: ignore[attr-defined]
        return report

    with bars:
        yield [reporter(title) for title in titles]


def print_json(rows: Sequence[Mapping[str, Any]]) -> None:
    print(json.dumps(rows, ensure_ascii=False, allow_nan=False))


def print_table(rows: Sequence[Mapping[str, Any]]) -> None:
    """Print a table without cutting any number. A single wide row is printed as a list."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    is_list = len(rows) == 1 and len(names) > 8
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, show_header=not is_list)
    table.padding = 0, 0, 0, 1
    if is_list:
        lines: Any = rows[0].items()
    else:
        lines = ([row.get(name) for name in names] for row in rows)
        for name in names:
            is_text = all(isinstance(row.get(name), str | None) for row in rows)
            table.add_column(Text(name), justify="left" if is_text else "right")
    for line in lines:
        table.add_row(*(Text(_text(value)) for value in line))
    console = Console(width=sys.maxsize, color_system=None, file=io.StringIO())
    with console.capture() as drawn:
        console.print(table)
    print(*map(str.rstrip, drawn.get().splitlines()), sep="\n")


def short(value: Any) -> Any:
    """Round a float to four significant digits."""
    return float(f"{value:.4g}") if isinstance(value, float) else value


def _text(value: Any) -> str:
    if value is None or (isinstance(value, float) and isnan(value)):
        return ""
    text = f"{value:.10g}" if isinstance(value, float) else str(value)
    return text if text.isprintable() else repr(text)
