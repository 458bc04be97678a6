"""The figure of which coordinates each neural model learned to predict."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from vemodels._support import registry
from vemodels.experiments.figures import panels, style
from vemodels.experiments.results import Results
from vemodels.experiments.summaries.statistics import about_seeds, groups

_NAMES = {
    "cart-pole": "cart position, cart velocity, angle sine, angle cosine, angular velocity",
    "gym:cartpole-v1": "cart position, cart velocity, pole angle, angular velocity",
    "gym:pendulum-v1": "angle cosine, angle sine, angular velocity",
}
_MOST_COLUMNS = 3
_FLOOR = 1e-4  # Of the logarithmic axes.


def draw(results: Results, by: list[str]) -> Figure:
    table = results.table
    slices = [each for each in groups(table, by) if _by_seed(results, each[1], "importances").size]
    shown = slices[:_MOST_COLUMNS]
    figure = Figure(figsize=(1.4 + 5.8 * len(shown), 5.4), layout="constrained")
    columns = figure.subplots(2, len(shown), squeeze=False, sharex="col", sharey="row").T
    for (above, below), (key, rows) in zip(columns, shown, strict=True):
        importances(above, results, rows)
        errors(below, results, rows)
        above.set(title=style.describe({"env": rows["env"].iloc[0]} | key), xlabel="")
    title = f"Which coordinates each model learns to predict: {about_seeds(table, 'medians')}"
    title += f" (the first {len(shown)} of {len(slices)})" * (len(shown) < len(slices))
    return style.finish(figure, title)


def importances(axes: Axes, results: Results, rows: pd.DataFrame) -> None:
    found = _by_seed(results, rows, "importances")
    panels.require(found.size, "importances, which the loss value-relevance learns")
    label = "importance, as learned\nby value-relevance"
    places, widths = _coordinate_axes(axes, results.rows[rows.index[0]], found.shape[1], label)
    axes.bar(places, np.median(found, 0), 0.7 * widths, color="#666666")
    _seeds(axes, places, found, {"color": "black", "label": None}, results.points)
    axes.set_ylim(0.7 * _FLOOR, 1.5)


def errors(axes: Axes, results: Results, rows: pd.DataFrame) -> None:
    size, looks = _by_seed(results, rows, "errors").shape[-1], style.looks(results.table["loss"])
    panels.require(size, "errors of a neural model")
    label = "relative prediction error\n(1 = nothing was learned)"
    places, widths = _coordinate_axes(axes, results.rows[rows.index[0]], size, label)
    for number, (loss, look) in enumerate(looks.items()):
        if (found := _by_seed(results, rows[rows["loss"] == loss], "errors")).size:
            xs = places + 0.6 * ((number + 0.5) / len(looks) - 0.5) * widths
            axes.plot(xs, np.median(found, 0), linestyle="", **look)
            _seeds(axes, xs, found, look, results.points)


def _seeds(axes: Axes, xs: np.ndarray, found: np.ndarray, look: dict, points: bool) -> None:
    if panels.shows_seeds([found], points):
        panels.seed_points(axes, np.tile(xs, len(found)), found.ravel(), look)


def _coordinate_axes(axes: Axes, row: dict, size: int, label: str) -> tuple[np.ndarray, ...]:
    """Label the axes, shade any distractors, and return each coordinate's place and width."""
    axes.set(yscale="log", xlabel="coordinate of the observation", ylabel=label)
    axes.yaxis.set_minor_formatter("")
    axes.yaxis.set_major_formatter(lambda y, _: "≤ " * bool(np.isclose(y, _FLOOR)) + f"{y:g}")
    if not (names := own_coordinates(row, size)):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        return np.arange(size), np.ones(size)
    own, extra = len(names), size - len(names)
    # However many distractors there are, they take up no more room than the task's coordinates.
    widths = np.where(np.arange(size) < own, 1, own / max(own, extra))
    places, end = widths.cumsum() - widths / 2, widths.sum()
    named = list(zip(places, names, strict=False))[:: 1 + own // 12]
    ticks = {place: name.replace(" ", "\n") for place, name in named}
    if extra:
        axes.axvspan(own, end, color="#EEEEEE", zorder=0)
        ticks[(own + end) / 2] = f"{extra} distractor{'s' * (extra > 1)}"
    axes.set_xticks(list(ticks), ticks.values())
    axes.set_xlim(0, end)
    axes.grid(False, axis="x")
    return places, widths


def _by_seed(results: Results, rows: pd.DataFrame, name: str) -> np.ndarray:
    found = [results.details[i][name] for i in panels.with_detail(results, rows, name).index]
    return np.maximum(found, _FLOOR)


def own_coordinates(row: dict, size: int) -> list[str] | None:
    """The names of the task's own coordinates, if the row shows which of `size` they are.

    The rest are distractors. The task is never opened, so no code of the user's is run.
    """
    task, keys = registry.without_keywords(row["env"].lower())
    count = keys.get("distractors", 0)
    is_altered = keys.get("mixed") or row.get("hide") or row.get("memory") not in (None, "none")
    if is_altered or registry.is_users(row["env"]):
        return None
    if task in _NAMES:
        return _NAMES[task].split(", ")
    return [str(number) for number in range(size - count)] if count else None
