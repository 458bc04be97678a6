"""Running grids for the command line, and telling a person how they went."""

import sys
from collections.abc import Iterable, Mapping
from contextlib import closing, redirect_stdout
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from vemodels.experiments.cli import display
from vemodels.experiments.cli.flags import Output, SavingOutput
from vemodels.experiments.commands import find_experiment, find_reporting
from vemodels.experiments.results.folder import Results
from vemodels.experiments.sweeps.inputs import package_versions
from vemodels.experiments.sweeps.pools import open_pool
from vemodels.experiments.sweeps.runner import run_grid

_CELLS_NAMED = 5


def run_and_report(
    command: str,
    options: Mapping[str, Any],
    output: Output,
    *,
    scheduler: str | None = None,
    stop_on_bad_input: bool = True,
) -> int:
    save = output.save if isinstance(output, SavingOutput) else None
    experiment = find_experiment(command)
    if save:
        with redirect_stdout(sys.stderr):
            experiment.check_saves(options, save, output.out)
    with (
        display.progress_bars("cells", "steps") as (cells, steps),
        closing(open_pool(output.workers, scheduler, steps)) as pool,
    ):
        results = run_grid(
            command,
            options,
            pool,
            output.out,
            cells,
            stop_on_bad_input=stop_on_bad_input,
            keep=output.keep,
            best_policy=save if experiment.saves_policy else None,
        )
    if output.json:
        display.print_json(results.rows)
    else:
        print_summary(results)
        if results.rows and not output.out:
            _draw_main_figure(results)
    if save and results.rows:
        best = f"Saved the policy with the highest value to {save}."
        display.tell(best if experiment.saves_policy else experiment.save(results, save))
    return report_status(results, output.out)


def _draw_main_figure(results: Results) -> None:
    """Without --out, nothing is written among the user's own files."""
    if name := find_experiment(results.command).main_figure(results):
        from vemodels.experiments.results import style

        with style.plot_style():
            path, _ = style.save(results.figures()[name], mkdtemp(prefix="vemodels-"), name)
        display.tell(f"Drew the plot in {path}. Give --out DIR to keep it with the results.")


def as_results(command: str, rows: list[dict], settings: Iterable[str], details: dict) -> Results:
    """The rows of a command that is not a grid. Every row gets the same `details`."""
    taken = {name: list(dict.fromkeys(row[name] for row in rows)) for name in settings}
    return Results(command, rows, [details] * len(rows), taken, package_versions())


def print_summary(results: Results) -> None:
    if results.rows:
        first = find_reporting(results.command).summarise(results)
        for summary in first, *first.further:
            if summary is not first:
                print()
            display.print_table(summary.table.to_dict("records"))
            if summary.remarks:
                print("", *summary.remarks, sep="\n")


def report_status(results: Results, out: Path | None) -> int:
    """Print the notes, the failures and where the results are. Return the exit status."""
    for note in results.notes:
        display.tell(f"Note: {note}")
    for cause in dict.fromkeys(failure.cause for failure in results.failures):
        alike = [failure for failure in results.failures if failure.cause == cause]
        display.tell(f"{alike[0].trace}Failed: {cause}")
        for failure in alike[:_CELLS_NAMED]:
            if failure.cell:
                display.tell("  in " + ", ".join(f"{k}={v}" for k, v in failure.cell.items()))
        if len(alike) > _CELLS_NAMED:
            display.tell(f"  and in {len(alike) - _CELLS_NAMED:,} more cells")
    if results.failures:
        failed = len(results.failures)
        display.tell(f"{failed:,} of {failed + len(results.rows):,} cells failed.")
    if out and results.rows:
        ran = len(results.rows) - results.reused
        display.tell(f"Ran {ran:,} cells and reused {results.reused:,}. Results are in {out}.")
    return 1 if results.failures else 0
