"""Return against real steps."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from vemodels.experiments.commands.learn import suite
from vemodels.experiments.results import panels, ranges, style
from vemodels.experiments.results.folder import Results
from vemodels.experiments.results.statistics import about_seeds, groups


def draw(results: Results) -> dict[str, Figure]:
    by = results.varying(beyond=("loss",)) or ["env"]
    figure, shown = style.grid(list(groups(results.table, by)), sharey="env" not in by)
    for axes, rows in shown:
        _curves(axes, results, rows)
    title = f"Online learning: {about_seeds(results.table)}"
    figures = {"learning-curves": style.finish(figure, title)}
    compared = suite.compare(dict(suite.learners(results)))
    return figures | ({"suite": suite.draw(compared)} if compared else {})


def _curves(axes: Axes, results: Results, rows: pd.DataFrame) -> None:
    within = ranges.possible(rows, "return")
    for loss, look in style.looks(list(results.table["loss"].unique())).items():
        if seeds := [results.details[index] for index in rows.index[rows["loss"] == loss]]:
            returns = [curve["returns"] for curve in seeds]
            panels.against_steps(axes, seeds[0]["steps"], returns, within, **look)
    panels.label_steps(axes, "real steps")
    panels.level(axes, rows, "uniform_value", within, **style.RANDOM_POLICY)
    axes.set_ylabel("episode return")


PANELS = {"curves": panels.Panel(_curves, ("loss",))}
