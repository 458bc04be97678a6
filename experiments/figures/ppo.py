"""PPO's return against its steps: a panel for each task, and a curve for each method."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator

from vemodels.errors import InputError, check_choice
from vemodels.experiments.figures import panels, style
from vemodels.experiments.results import Results, subset
from vemodels.experiments.summaries.ppo import SWEPT, best_settings
from vemodels.experiments.summaries.statistics import about_seeds

# Each curve's figure, and the label of its axis.
_CURVES = {
    "value": ("learning-curves", "episode return"),
    "discounted_value": ("discounted-curves", "discounted episode return"),
    "critic_loss": ("critic-loss", "squared error of the value heads"),
    "successor_loss": ("successor-loss", "squared error of the successor heads"),
    "discrepancy_loss": ("discrepancy-loss", "squared gap between the two heads"),
}
_SCORES = "value", "discounted_value"
_LOOKS: dict[str, dict[str, Any]] = {
    "memoryless": {"color": "#888888", "linestyle": ":", "label": "memoryless"},
    "rnn": {"color": style.COLOURS[3], "label": "RNN"},
    "ld": {"color": style.COLOURS[1], "label": "RNN + LD"},
    "sf": {"color": style.COLOURS[2], "label": "RNN + SF"},
    "gvd": {"color": style.COLOURS[0], "label": "RNN + GVD"},
    "full-state": style.REFERENCE_LINE | {"label": "full state"},
}


def draw(results: Results) -> dict[str, Figure]:
    drawn = (y for y in _CURVES if any(y in details for details in results.details))
    figures = {_CURVES[y][0]: _figure(results, y, "PPO") for y in drawn}
    if best := [index for _, rows in best_settings(results) for index in rows.index]:
        winners = subset(results, best, without=SWEPT)
        figures["best-curves"] = _figure(winners, "discounted_value", "PPO at the best settings")
    return figures


def _figure(results: Results, y: str, title: str) -> Figure:
    table = panels.with_detail(results, results.table, y)
    by = results.varying(beyond=(_series(table),))
    by = by if "env" in by else ["env", *by]
    title += f": {about_seeds(table)}"
    if y in _SCORES:
        curves = [results.details[index] for index in table.index]
        apart = np.median([each["steps"][-1] / len(each["steps"]) for each in curves])
        counts = [count for each in curves for count in each.get("episodes", ())]
        limit = max(results.settings.get("time_limit", [0]))
        title += "\n" + panels.about_episodes(apart, limit, counts)
    return panels.arrange(results, table, by, title, partial(_curves, y=y))


def _curves(axes: Axes, results: Results, rows: pd.DataFrame, y: str) -> None:
    check_choice("curve", y, _CURVES)
    rows = panels.with_detail(results, rows, y)
    panels.require(len(rows), f"curve of {y}")
    series = _series(rows)
    if series != "method" and rows["method"].nunique() > 1:
        raise InputError("These rows differ in method and pretrain_steps. Choose one of either.")
    for value, look in _looks(results.table, series).items():
        if seeds := [results.details[index] for index in rows.index[rows[series] == value]]:
            panels.curve(axes, seeds, y, results.points, **look)
    panels.label_steps(axes, "environment steps")
    axes.set_ylabel(_CURVES[y][1])
    losses = np.concatenate([[], *(np.asarray(line.get_ydata()) for line in axes.lines)])
    if y not in _SCORES and (losses := losses[losses > 0]).size:
        # The curves set the limits, since an interval can reach 0.
        axes.set(yscale="log", ylim=(losses.min() / 2, losses.max() * 2))
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.yaxis.set_major_formatter("{x:g}")  # `plot_style` turns math text off.
        axes.yaxis.set_minor_formatter("")


def _series(rows: pd.DataFrame) -> str:
    """Pre-training is judged against training from scratch, so the two share a panel."""
    return "pretrain_steps" if rows["pretrain_steps"].nunique() > 1 else "method"


def _looks(table: pd.DataFrame, series: str) -> dict[Any, dict[str, Any]]:
    if series == "method":
        return _LOOKS
    looks = style.looks(style.in_order(table[series]))
    for steps, look in looks.items():
        label = f"pre-trained for {EngFormatter(sep='')(steps)}" if steps else "from scratch"
        look.update(label=label, marker=None)
    return looks


def panels_of(results: Results) -> dict[str, panels.Panel]:
    return {"curves": panels.Panel(_curves, ("method", "pretrain_steps"), {"y": "value"})}
