"""`sweep`, `figures` and `plot`."""

import os
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from vemodels.errors import InputError
from vemodels.experiments import presets
from vemodels.experiments.cli.flags import Output
from vemodels.experiments.commands import REPORTING
from vemodels.experiments.experiment import option
from vemodels.experiments.stages import options
from vemodels.experiments.sweeps.grid import read_config

_SCHEDULER = "The address of a dask scheduler, such as tcp://127.0.0.1:8786."


@dataclass(frozen=True, kw_only=True)
class Sweep(Output):
    """Run an experiment once for each cell of a grid. A cell is one combination of settings and
    seed. With --out, the same command resumes an interrupted grid."""

    usual_flags = "out workers"

    config: Path = options.positional(
        "A TOML file. Its key `command` names the experiment, the other keys are that command's "
        "options, and each list is an axis of the grid."
    )
    scheduler: str | None = option(None, _SCHEDULER)

    def execute(self) -> int:
        command, given = read_config(self.config)
        from vemodels.experiments.cli.report import run_and_report

        return run_and_report(
            command, given, self, scheduler=self.scheduler, stop_on_bad_input=False
        )


@dataclass(frozen=True, kw_only=True)
class Figures:
    """Run preset sweeps and draw their figures, each in its own folder. Run it again to resume."""

    usual_flags = "out seeds workers"

    names: tuple[str, ...] = options.positional(
        "The presets to run, from `vemodels list`. The default is the four grids of rank against "
        "basis size.",
        (),
    )
    out: Path = option(Path("results"), "The folder for the results.")
    seeds: int | None = option(None, "The number of seeds. The default is the preset's own.")
    first_seed: int | None = option(None, "The first random seed.")
    discount: float | None = option(None, "The discount factor. The default is each task's own.")
    json: bool = options.json()
    workers: int | None = option(
        None, "The number of local processes. The default is one for each core, up to 4."
    )
    scheduler: str | None = option(None, _SCHEDULER)

    def execute(self) -> int:
        configs = {name: read_config(presets.find(name)) for name in self.names or presets.DEFAULT}
        given = {"seeds": self.seeds, "first_seed": self.first_seed, "discount": self.discount}
        changes = {name: value for name, value in given.items() if value is not None}
        workers = self.workers
        if workers is None:
            workers = 1 if self.scheduler else min(os.cpu_count() or 1, 4)

        from vemodels.experiments.cli import display, report
        from vemodels.experiments.results.folder import check_folder
        from vemodels.experiments.sweeps.pools import open_pool
        from vemodels.experiments.sweeps.runner import run_grid

        for name, (command, _) in configs.items():
            check_folder(self.out / name, command)
        status, rows = 0, []
        # One pool serves all the presets, so that its workers compile each shape once.
        with closing(open_pool(workers, self.scheduler)) as pool:
            for name, (command, preset) in configs.items():
                with display.progress_bars(name) as (cells,):
                    results = run_grid(command, preset | changes, pool, self.out / name, cells)
                if not self.json:
                    print(f"{name}: {presets.describe(name)}")
                    report.print_summary(results)
                status = max(status, report.report_status(results, self.out / name))
                rows += results.rows
        if self.json:
            display.print_json(rows)
        return status


@dataclass(frozen=True, kw_only=True)
class Plot:
    """Draw stored results again, and print their summary. Nothing is run."""

    folder: Path = options.positional("A folder that --out wrote, or one that holds several.")
    out: Path | None = option(None, "A folder for the figures. The default is the results' own.")
    titles: bool = option(True, "Draw titles. Those that tell panels apart are always drawn.")

    def execute(self) -> int:
        from vemodels.experiments.cli import display, report
        from vemodels.experiments.results.folder import Results

        if not self.folder.is_dir():
            raise InputError(f"{self.folder} is not a folder. Give one that --out wrote.")
        found = [*self.folder.glob("settings.json"), *sorted(self.folder.glob("*/settings.json"))]
        for folder in [path.parent for path in found] or [self.folder]:
            results = Results.load(folder)
            if results.command not in REPORTING:
                display.tell(f"{folder} holds results of `{results.command}`, which has no figure.")
                continue
            out = (self.out or self.folder) / folder.relative_to(self.folder)
            drawn = results.plot(out, titles=self.titles)
            report.print_summary(results)
            display.tell(f"Drew {len(drawn)} files in {out}.")
        return 0
