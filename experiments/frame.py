"""The frame of every command: it runs the work, and sends each kind of output to its place.

Standard output holds the rows as JSON, or else tables and sentences for a person. Progress, notes
and whatever a user's own code prints go to standard error.
"""

import io
import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, redirect_stdout
from dataclasses import dataclass
from math import isnan
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from vemodels._support import registry
from vemodels._support.progress import Progress
from vemodels.experiments import options
from vemodels.experiments.results import Results
from vemodels.experiments.settings import Settings, option, switch
from vemodels.experiments.sweeps.cell import forget_shared, opened

Rows = Sequence[Mapping[str, Any]]
_CELLS_NAMED = 5


class Report:
    """A command's standard output. It gives both forms, and `--json` chooses between them."""

    def __init__(self, as_json: bool = False) -> None:
        self.as_json, self.status, self._stdout = as_json, 0, sys.stdout

    def rows(self, rows: Rows) -> None:
        if self.as_json:
            print(json.dumps(rows, ensure_ascii=False, allow_nan=False), file=self._stdout)

    def say(self, *lines: str) -> None:
        if not self.as_json:
            print(*lines, sep="\n", file=self._stdout)

    def explain(self, *lines: str) -> None:
        """Say what a reader of the JSON rows needs too. They get it on standard error."""
        if self.as_json:
            tell(*filter(None, lines))
        self.say(*lines)

    def table(self, rows: Rows) -> None:
        """Lay a table out without cutting any number. A single wide row becomes a list."""
        if self.as_json:
            return
        from rich import box
        from rich.console import Console
        from rich.table import Table
        from rich.text import Text

        names = list(dict.fromkeys(name for row in rows for name in row))
        is_list = len(rows) == 1 and len(names) > 8
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, show_header=not is_list)
        table.padding = 0, 0, 0, 1
        for name in () if is_list else names:
            is_text = all(isinstance(row.get(name), str | None) for row in rows)
            table.add_column(Text(name), justify="left" if is_text else "right")
        for line in rows[0].items() if is_list else (map(row.get, names) for row in rows):
            table.add_row(*(Text(_text(value)) for value in line))
        Console(width=sys.maxsize, color_system=None, file=(drawn := io.StringIO())).print(table)
        self.say(*(line.rstrip() for line in drawn.getvalue().splitlines()))

    def summary(self, results: Results) -> None:
        if self.as_json or not results.rows:
            return
        first = results.summary()
        for summary in first, *first.further:
            if summary is not first:
                self.say("")
            self.table(summary.table.to_dict("records"))
            if summary.remarks:
                self.say("", *summary.remarks)

    def cells(self, results: Results, out: Path | None) -> None:
        """Tell how a grid went: its notes, its failures and where the results are."""
        tell(*(f"Note: {note}" for note in results.notes))
        for cause in dict.fromkeys(failure.cause for failure in results.failures):
            alike = [failure for failure in results.failures if failure.cause == cause]
            tell(f"{alike[0].trace}Failed: {cause}")
            for failure in alike[:_CELLS_NAMED]:
                if failure.cell:
                    tell("  in " + ", ".join(f"{k}={v}" for k, v in failure.cell.items()))
            if len(alike) > _CELLS_NAMED:
                tell(f"  and in {len(alike) - _CELLS_NAMED:,} more cells")
        if failed := len(results.failures):
            tell(f"{failed:,} of {failed + len(results.rows):,} cells failed.")
            self.status = 1
        if out and results.rows:
            ran = len(results.rows) - results.reused
            tell(f"Ran {ran:,} cells and reused {results.reused:,}. Results are in {out}.")


class Tool(Settings):
    """A command that does one piece of work. An `Experiment` becomes one as a `Grid`."""

    def execute(self, report: Report) -> None:
        raise NotImplementedError

    def run(self) -> int:
        """Execute it, with its `--json` and `--code` if it has them, and return the exit status."""
        report = Report(getattr(self, "json", False))
        forget_shared()
        with redirect_stdout(sys.stderr), opened:
            registry.run(getattr(self, "code", None))
            self.execute(report)
        return report.status


@dataclass(frozen=True, kw_only=True)
class GridFlags(Tool):
    out: Path | None = option(
        "A folder for results.csv, the settings and the figures. Run the same command again to "
        "resume from it."
    )
    keep: bool = switch(
        "Also save the policy and model of each cell (one combination of settings and seed) in the "
        "--out folder."
    )
    baseline: str | None = options.baseline()
    json: bool = options.json()
    workers: int = option("The number of local processes to run in parallel.", default=1)


@dataclass(frozen=True, kw_only=True)
class Grid(GridFlags):
    """The cells of an experiment. `options` gives each setting one value, or a list of them."""

    command: str
    options: dict
    save: Path | None = None
    scheduler: str | None = None
    stop_on_bad_input: bool = True

    def execute(self, report: Report) -> None:
        from vemodels.experiments.sweeps.grid import find_experiment, run_grid
        from vemodels.experiments.sweeps.pools import open_pool

        experiment = find_experiment(self.command)
        if self.save:
            experiment.check_saves(self.options, self.save, self.out)
        with (
            progress_bars("cells", "steps") as (cells, steps),
            closing(open_pool(self.workers, self.scheduler, steps)) as pool,
        ):
            results = run_grid(
                self.command,
                self.options,
                pool,
                self.out,
                cells,
                stop_on_bad_input=self.stop_on_bad_input,
                keep=self.keep,
                baseline=self.baseline,
                best_policy=self.save if experiment.saves_policy else None,
            )
        report.rows(results.rows)
        report.summary(results)
        has_plot = self.command == "run" and len(results.settings.get("rank", ())) > 1
        if has_plot and results.rows and not (self.out or self.json):
            from vemodels.experiments.figures import style

            name, folder = "value-vs-rank", mkdtemp(prefix="vemodels-")  # Not the user's folder.
            with style.plot_style():
                path, _ = style.save(results.figures()[name], folder, name)
            tell(f"Drew the plot in {path}. Give --out DIR to keep it with the results.")
        if self.save and results.rows:
            tell(experiment.save(results, self.save))
        report.cells(results, self.out)


def tell(*lines: str) -> None:
    for line in lines:
        print(line, file=sys.stderr)


def short(value: Any) -> Any:
    """Round a float to four significant digits."""
    return float(f"{value:.4g}") if isinstance(value, float) else value


@contextmanager
def progress_bars(*titles: str) -> Iterator[list[Progress]]:
    """Show a bar for each title, from its first report on. Without a terminal, print every 30 s."""
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    counts = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeElapsedColumn()
    columns = "{task.description}", *counts, "{task.fields[note]}"
    bars = progress.Progress(*columns, console=console, transient=True, redirect_stdout=False)
    bars.disable = not console.is_terminal

    def reporter(title: str) -> Progress:
        task, last_told = bars.add_task(title, visible=False, note=""), 0.0

        def report(done: int, total: int) -> None:
            nonlocal last_told
            if done < (bar := bars.tasks[task]).completed:
                bars.reset(task, note="")
            bars.update(task, completed=done, total=total, visible=True)
            elapsed, note = bar.elapsed or 0.0, bar.fields["note"]
            if bars.disable and (title == titles[0] or note) and elapsed > last_told + 30:
                last_told = elapsed
                tell(f"{title}: {done:,} of {total:,}" + f", {note}" * bool(note))

        report.annotate = lambda text: bars.update(task, note=text)  # type: ignore[attr-defined]
        return report

    with bars:
        yield [reporter(title) for title in titles]


def _text(value: Any) -> str:
    if value is None or (isinstance(value, float) and isnan(value)):
        return ""
    text = f"{value:.10g}" if isinstance(value, float) else str(value)
    return text if text.isprintable() else repr(text)
