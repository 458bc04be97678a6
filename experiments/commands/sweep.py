"""`vemodels sweep`, `figures` and `plot`: grids from a file or a preset, and stored results."""

import os
import re
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from vemodels.errors import InputError
from vemodels.experiments import options, presets
from vemodels.experiments.commands import SUMMARISED
from vemodels.experiments.frame import Grid, GridFlags, Report, Tool, progress_bars, tell
from vemodels.experiments.results import Results, check_folder
from vemodels.experiments.settings import option, positional, switch

_SCHEDULER = "The address of a dask scheduler, such as tcp://127.0.0.1:8786."


@dataclass(frozen=True, kw_only=True)
class Sweep(GridFlags):
    """Run an experiment once for each cell of a grid. A cell is one combination of settings and
    seed. With --out, the same command resumes an interrupted grid."""

    usual_flags = "out workers"

    config: Path = positional(
        "A TOML file. Its key `command` names the experiment, the other keys are that command's "
        "options, and each list is an axis of the grid."
    )
    scheduler: str | None = option(_SCHEDULER)

    def execute(self, report: Report) -> None:
        from vemodels.experiments.sweeps.grid import read_config

        command, given = read_config(self.config)
        flags = {name: value for name, value in vars(self).items() if name != "config"}
        Grid(command=command, options=given, stop_on_bad_input=False, **flags).execute(report)


@dataclass(frozen=True, kw_only=True)
class Figures(Tool):
    """Run preset sweeps and draw their figures, each in its own folder. Run it again to resume."""

    usual_flags = "out seeds workers"

    names: tuple[str, ...] = positional(
        "The presets to run, from `vemodels list`. The default is the four grids of rank against "
        "basis size.",
        (),
    )
    out: Path = option("The folder for the results.", default=Path("results"))
    seeds: int | None = option("The number of seeds. The default is the preset's own.")
    first_seed: int | None = option("The first random seed.")
    discount: float | None = option("The discount factor. The default is each task's own.")
    json: bool = options.json()
    workers: int | None = option(
        "The number of local processes. The default is one for each core, up to 4."
    )
    scheduler: str | None = option(_SCHEDULER)

    def execute(self, report: Report) -> None:
        from vemodels.experiments.sweeps.grid import read_config, run_grid
        from vemodels.experiments.sweeps.pools import open_pool

        configs = {name: read_config(presets.find(name)) for name in self.names or presets.DEFAULT}
        changes = self.given(["seeds", "first_seed", "discount"])
        usual = 1 if self.scheduler else min(os.cpu_count() or 1, 4)
        workers = usual if self.workers is None else self.workers

        for name, (command, _) in configs.items():
            check_folder(self.out / name, command)
        rows = []
        # One pool serves all the presets, so that its workers compile each shape once.
        with closing(open_pool(workers, self.scheduler)) as pool:
            for name, (command, preset) in configs.items():
                with progress_bars(name) as (cells,):
                    results = run_grid(command, preset | changes, pool, self.out / name, cells)
                report.say(f"{name}: {presets.describe(name)}")
                report.summary(results)
                report.cells(results, self.out / name)
                rows += results.rows
        report.rows(rows)


@dataclass(frozen=True, kw_only=True)
class Plot(Tool):
    """Draw stored results again, and print their summary. Nothing is run."""

    folder: Path = positional("A folder that --out wrote, or one that holds several.")
    out: Path | None = option("A folder for the figures. The default is the results' own.")
    baseline: str | None = options.baseline()
    titles: bool = option(
        "Draw titles. Those that tell panels apart are always drawn.", default=True
    )
    rename: tuple[str, ...] = option(
        "New names for series, panels or axes, each as OLD=NEW, such as ve=ours.", default=()
    )
    points: bool = switch(
        "Show each seed as a point, or as a thin line among curves. Two or three seeds are always "
        "shown."
    )

    def execute(self, report: Report) -> None:
        if not self.folder.is_dir():
            raise InputError(f"{self.folder} is not a folder. Give one that --out wrote.")
        rename = {}
        for text in self.rename:  # The old name may have keys, as in proper-ve,order=5=ours.
            if not (match := re.fullmatch(r"((?:,\w+=|[^=])++)=(.+)", text)):
                raise InputError(f"--rename takes OLD=NEW, such as ve=ours, not {text!r}.")
            rename[match[1]] = match[2]
        found = [*self.folder.glob("settings.json"), *sorted(self.folder.glob("*/settings.json"))]
        for folder in [path.parent for path in found] or [self.folder]:
            results = Results.load(folder)
            if results.command not in SUMMARISED:
                tell(f"{folder} holds results of `{results.command}`, which has no figure.")
                continue
            if self.baseline is not None:
                results = results.with_baseline(self.baseline)
            out = (self.out or self.folder) / folder.relative_to(self.folder)
            drawn = results.plot(out, titles=self.titles, rename=rename, points=self.points)
            report.summary(results)
            tell(f"Drew {len(drawn)} files in {out}.")
