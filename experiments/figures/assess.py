"""The figure of `assess`: each error against the horizon."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from vemodels.assessment.findings import ERRORS
from vemodels.experiments.figures import panels, style
from vemodels.experiments.results import Results


def draw(results: Results) -> dict[str, Figure]:
    table, first = results.table, results.rows[0]
    names = [name for name in ERRORS if table[name].notna().any()]
    figure, made = style.panels(len(names))
    for axes, name in zip(made, names, strict=True):
        _errors(axes, results, table, name)
    title = f"{first['model']} on {first['env']}, with 95% intervals"
    return {"errors-vs-horizon": style.finish(figure, title)}


def _errors(axes: Axes, results: Results, rows: pd.DataFrame, y: str) -> None:
    panels.require(y in ERRORS and rows[y].notna().any(), y)
    rows, look = rows.dropna(subset=y), style.looks(["model"])["model"]
    steps, ends = rows["horizon"], (rows[f"{y}_low"], rows[f"{y}_high"])
    axes.plot(steps, rows[y], **look)
    axes.fill_between(steps, *ends, alpha=0.18, linewidth=0, color=look["color"], gid="model")
    axes.plot(steps, rows[f"trivial_{y}"], marker=".", **style.TRIVIAL_MODEL)
    unit = "" if y == "reward_error" else " (standard deviations)"
    axes.set(xlabel="steps ahead", ylabel=y.replace("_", " ") + unit, ylim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))


def panels_of(results: Results) -> dict[str, panels.Panel]:
    return {"errors": panels.Panel(_errors, (), {"y": "value_error"})}
