"""The pieces of every command's panels: means over seeds, their bands, and reference lines."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, NullFormatter
from numpy.typing import ArrayLike

from vemodels.errors import InputError
from vemodels.experiments.figures import style
from vemodels.experiments.figures.ranges import UNBOUNDED, Range
from vemodels.experiments.results import Results
from vemodels.experiments.summaries.statistics import interval


class Panel(NamedTuple):
    """One kind of picture. A command lists its own in `panels_of`, and arranges them in `draw`.

    Attributes:
        draw: called with the axes, the results, the rows to show, and `options`.
        spans: the settings that may differ among those rows, beside the seed and `x`.
        options: its defaults for `x` and `y`, if it takes them.
    """

    draw: Callable[..., None]
    spans: tuple[str, ...] = ()
    options: Mapping[str, str] = {}


def require(found: object, what: str) -> None:
    if not found:
        raise InputError(f"These rows hold no {what}, so there is nothing to draw.")


def arrange(
    results: Results,
    draw: Callable[[Axes, Results, pd.DataFrame], None],
    slices: Iterable[tuple[Mapping[str, Any], pd.DataFrame]],
    title: str,
    *,
    columns: int = 3,
    sharey: bool = False,
) -> Figure:
    """A whole figure, with a panel of one kind for each of the slices that `groups` gives."""
    figure, shown = style.grid(list(slices), columns=columns, sharey=sharey)
    for axes, rows in shown:
        draw(axes, results, rows)
    return style.finish(figure, title)


def loss_looks(results: Results) -> dict[Any, dict[str, Any]]:
    """Each loss looks the same in every panel, whichever others it is drawn with."""
    return style.looks(list(results.table["loss"].unique()))


def with_detail(results: Results, rows: pd.DataFrame, name: str) -> pd.DataFrame:
    return rows.loc[[index for index in rows.index if name in results.details[index]]]


def positions(axes: Axes, values: Any) -> dict[Any, int]:
    """Space a setting's values evenly along x, and label them."""
    ordered = style.in_order(values)
    axes.set_xticks(range(len(ordered)), [style.label(value) for value in ordered])
    axes.set_xlim(-0.3, len(ordered) - 0.7)
    return {value: place for place, value in enumerate(ordered)}


def each_series(
    axes: Axes,
    series: Sequence[tuple[pd.DataFrame, Mapping[str, Any]]],
    x: str,
    y: str,
    places: Mapping[Any, float],
    within: Range,
) -> None:
    """Plot `y` against `x` for each (rows, look). If `x` has one value, they stand side by side."""
    for number, (rows, look) in enumerate(series):
        aside = 0.5 * ((number + 0.5) / len(series) - 0.5) * (len(places) == 1)
        at = {place + aside: rows[rows[x] == value] for value, place in places.items()}
        if samples := {p: _by_seed(own[y], own["seed"]) for p, own in at.items() if len(own)}:
            _band(axes, list(samples), samples.values(), within, **look)


def _by_seed(values: pd.Series, seeds: pd.Series) -> np.ndarray:
    """Average within each seed, since only seeds are independent."""
    known = values.notna().to_numpy()
    seed = np.unique(seeds.to_numpy()[known], return_inverse=True)[1]
    return np.bincount(seed, values.to_numpy(float)[known]) / np.bincount(seed)


def level(axes: Axes, rows: pd.DataFrame, y: str, within: Range, **look: Any) -> None:
    """Draw the mean of `y` as a horizontal line, if the rows have that column."""
    if y in rows and rows[y].notna().any():
        ends = axes.get_xlim()
        _band(axes, ends, [_by_seed(rows[y], rows["seed"])] * 2, within, **look)
        axes.set_xlim(ends)


def against_steps(
    axes: Axes, steps: ArrayLike, curves: Sequence[Any], within: Range, **look: Any
) -> None:
    """Plot the mean of the seeds' curves, skipping the points at which no episode ended."""
    points = np.array(curves, float).T
    known = ~np.isnan(points).all(1)
    _band(axes, np.asarray(steps)[known], points[known], within, **look)


def about_episodes(steps: float, limit: int | None, counts: Sequence[int] = ()) -> str:
    """Count the episodes behind a point: from stored `counts`, or else from their time `limit`."""
    text = f"Each point spans {steps:,.0f} steps"
    if counts:
        return f"{text}, or typically {np.median(counts):,.0f} episodes."
    if limit and steps >= limit:
        return f"{text}: about {steps // limit:,.0f} episodes or more."
    return f"{text}, and averages their episodes."


def label_steps(axes: Axes, label: str) -> None:
    axes.set_xlabel(label)
    axes.set_xlim(left=0)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def _band(axes: Axes, xs: Any, samples: Any, within: Range, **look: Any) -> None:
    means, lows, highs = bounds(samples, within)
    axes.plot(xs, means, **look)
    alike = {"color": look["color"], "gid": look["label"]}
    if not (highs > lows).any():
        return
    if len(means) == 1:  # A band would have no width.
        axes.errorbar(xs, means, (means - lows, highs - means), fmt="none", capsize=3, **alike)
    else:
        axes.fill_between(xs, lows, highs, alpha=0.18, linewidth=0, **alike)


def bounds(samples: Any, within: Range = UNBOUNDED) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each sample's mean, and its 95% interval clipped to `within`. The mean is never clipped."""
    means, margins = np.array([interval(sample) for sample in samples]).reshape(-1, 2).T
    margins = np.nan_to_num(margins)
    lows, highs = np.maximum(means - margins, within[0]), np.minimum(means + margins, within[1])
    return means, np.minimum(lows, means), np.maximum(highs, means)


def plain_log_labels(axes: Axes) -> None:
    """Label a logarithmic axis with plain numbers, since `plot_style` turns math text off."""
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter(NullFormatter())
