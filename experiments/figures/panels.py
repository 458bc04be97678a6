"""The pieces of every command's panels: an axis for a setting, means over seeds, and references."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from matplotlib.transforms import ScaledTranslation

from vemodels.errors import InputError
from vemodels.experiments.figures import style
from vemodels.experiments.results import Results
from vemodels.experiments.summaries.statistics import groups, interval

_FEW_SEEDS = 3  # With no more than these, an interval says less than the seeds do.
_LETTERS = 30  # About as many as fit along an axis.
Draw = Callable[[Axes, Results, pd.DataFrame], None]
Series = list[tuple[pd.DataFrame, dict[str, Any]]]  # The rows and the look of each.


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
    results: Results, rows: pd.DataFrame, by: Sequence[str], title: str, *draws: Draw, **layout: Any
) -> Figure:
    """A figure with a panel for each of `draws` in each combination of the settings `by`.

    `layout` is for `style.panels`. The panels of different tasks never share their y axis.
    """
    every = list(product(groups(rows, by), draws))
    shown = every[: style.MAX_PANELS]
    layout.setdefault("columns", 4 if len(shown) > 9 or len(shown) == 8 else 3)
    if "env" in by:
        layout["sharey"] = False
    figure, made = style.panels(len(shown), **layout)
    for axes, ((key, own), draw) in zip(made, shown, strict=True):
        axes.set_title(style.describe(key))
        draw(axes, results, own)
    if more := len(every) - len(shown):
        made[-1].set_title(f"{made[-1].get_title()}\n({more} more are not drawn)")
    return style.finish(figure, title)


def split(rows: pd.DataFrame, names: Sequence[Any]) -> Series:
    """`names` is for all the rows of the results, so a series looks the same in every panel."""
    looks = style.looks(names)
    return [(own, looks[name]) for name, own in rows.groupby(pd.Series(names), sort=False)]


def with_detail(results: Results, rows: pd.DataFrame, name: str) -> pd.DataFrame:
    return rows.loc[[index for index in rows.index if name in results.details[index]]]


def each_series(
    axes: Axes, series: Series, x: str, y: str, places: Mapping[Any, float], points: bool = False
) -> None:
    """Plot `y` against `x` for each (rows, look). If `x` has one value, they stand side by side."""
    for number, (rows, look) in enumerate(series):
        side = (number + 0.5) / len(series) - 0.5
        at = {p + 0.6 * side * (len(places) == 1): rows[rows[x] == v] for v, p in places.items()}
        if found := {p: _by_seed(own, y) for p, own in at.items() if len(own)}:
            xs, samples = list(found), list(found.values())
            _band(axes, xs, samples, **look)
            if shows_seeds(samples, points):
                aside = 0.08 if len(places) == 1 else 0.2 * side
                xs = np.repeat(xs, [len(sample) for sample in samples]).tolist()
                seed_points(axes, xs, np.concatenate(samples), look, aside)


def _by_seed(rows: pd.DataFrame, y: str) -> np.ndarray:
    """Average within each seed, since only seeds are independent."""
    return rows[y].astype(float).groupby(rows["seed"]).mean().dropna().to_numpy()


def level(axes: Axes, rows: pd.DataFrame, y: str, points: bool | None = None, **look: Any) -> None:
    """The mean of `y` as a horizontal line, if the rows have it. A mere reference, which is given
    no `points`, never shows its seeds."""
    if y in rows and rows[y].notna().any():
        ends, samples = np.array(axes.get_xlim()), np.tile(_by_seed(rows, y), (2, 1))
        _band(axes, ends, samples, **look)
        if points is not None and shows_seeds(samples, points):
            seed_lines(axes, ends, samples, look)
        axes.set_xlim(*ends)


def curve(axes: Axes, seeds: Sequence[Mapping], y: str, points: bool, **look: Any) -> None:
    """Plot the mean of the seeds' `y` against their `steps`, except where no episode ended."""
    samples = np.array([each[y] for each in seeds], float).T
    known = ~np.isnan(samples).all(1)
    steps, samples = np.asarray(seeds[0]["steps"])[known], samples[known]
    _band(axes, steps, samples, **look)
    if shows_seeds(samples, points):
        seed_lines(axes, steps, samples, look)


def shows_seeds(samples: Iterable[Sized], points: bool = False) -> bool:
    """Whether the user asks for them, or they are very few."""
    return points or 1 < max(map(len, samples), default=0) <= _FEW_SEEDS


def seed_points(axes: Axes, xs: Any, ys: Any, look: Mapping[str, Any], aside: float = 0) -> None:
    """`aside` is in inches. It keeps them clear of the mean, and of other series."""
    own = {"color": look["color"], "gid": look["label"], "label": style.SEED_POINTS}
    dots = axes.scatter(xs, ys, s=9, alpha=0.6, linewidths=0, zorder=2, **own)
    shift = ScaledTranslation(aside, 0, axes.figure.dpi_scale_trans)
    dots.set_offset_transform(axes.transData + shift)


def seed_lines(axes: Axes, steps: np.ndarray, samples: np.ndarray, look: Mapping[str, Any]) -> None:
    """A thin line for each seed of `samples` [steps, seeds], unless they are all alike."""
    lines = [np.column_stack([steps, seed])[~np.isnan(seed)] for seed in samples.T]
    if len(steps) == 1:
        seed_points(axes, steps.repeat(samples.size), samples[0], look, 0.08)
    elif not np.allclose(samples, samples[:, :1], rtol=1e-9, atol=0):
        own = {"color": look["color"], "gid": look["label"], "label": style.SEED_LINES}
        axes.add_collection(LineCollection(lines, linewidth=0.6, alpha=0.55, **own))


def about_episodes(steps: float, limit: int | None, counts: Sequence[int] = ()) -> str:
    """Count the episodes behind a point: from stored `counts`, or else from their time `limit`."""
    text = f"Each point spans {steps:,.0f} steps"
    if counts:
        return f"{text}, or typically {np.median(counts):,.0f} episodes."
    if limit and steps >= limit:
        return f"{text}: about {steps // limit:,.0f} episodes or more."
    return f"{text}, and averages their episodes."


def label_steps(axes: Axes, label: str) -> None:
    axes.set(xlabel=label, xlim=(0, None))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def _band(axes: Axes, xs: Any, samples: Any, **look: Any) -> None:
    """The means and their whole 95% intervals. Those of very few seeds may run off the axes."""
    means, margins = bounds(samples)
    axes.plot(xs, means, **look)
    if not (margins > 0).any():
        return
    alike, limits = {"color": look["color"], "gid": look["label"]}, axes.dataLim.frozen()
    is_few = shows_seeds(samples)
    if len(means) == 1:  # A band would have no width.
        axes.errorbar(xs, means, margins, fmt="none", capsize=3, **alike)
    else:
        alpha = 0.09 if is_few else 0.18
        axes.fill_between(xs, means - margins, means + margins, alpha=alpha, linewidth=0, **alike)
    if is_few:
        axes.dataLim.set(limits)


def bounds(samples: Any) -> np.ndarray:
    """Each sample's mean, and the half-width of its 95% interval, [2, samples]."""
    return np.array([interval(sample) for sample in samples]).reshape(-1, 2).T


def positions(axes: Axes, values: Iterable[Any], label: str, along: str = "x") -> dict[Any, float]:
    """Label an axis, and give each value's place on it.

    Numbers are to scale, or logarithmic if that spreads them better. A word such as "full" follows
    a break in the axis.
    """
    ordered = style.in_order(values)
    numbers = [value for value in ordered if not isinstance(value, str | tuple | bool | np.bool_)]
    if len(numbers) < 2:
        numbers = []
    spots = np.array(numbers or [0], float)
    is_wide = 0 < 4 * spots[0] <= spots[-1]
    is_log = is_wide and _closest(np.log(spots)) > _closest(spots)
    spots, restore = (np.log(spots), np.exp) if is_log else (spots, np.asarray)
    step = np.ptp(spots) / min(len(spots) - 1, 4) if numbers else 1
    last, words = spots[-1], len(ordered) - len(spots)
    spots = np.append(spots, last + step * np.arange(1, words + 1))
    places = [*numbers, *restore(spots[len(numbers) :])]
    margin = 0.06 * np.ptp(spots) if numbers else 0.4
    limits = restore([spots[0] - margin, spots[-1] + margin])
    axes.set(**{f"{along}scale": "log" if is_log else "linear", f"{along}lim": limits})
    axis = axes.xaxis if along == "x" else axes.yaxis
    names = [style.label(value) for value in ordered]
    if numbers:
        names = _legible(names, spots / np.ptp(spots), along)
    else:
        names = [style.wrapped(name, max(_LETTERS // len(names), 8)) for name in names]
    axis.set_ticks(places, names)
    axis.set_ticks([], minor=True)
    axis.set_label_text(label + " (log scale)" * int(is_log))
    if numbers and words:
        gap = float(restore(last + step / 2))
        at = (gap, 0.0) if along == "x" else (0.0, gap)
        frame = axes.get_xaxis_transform() if along == "x" else axes.get_yaxis_transform()
        blank = {"color": "white", "pad": 0}
        axes.annotate("//", at, xycoords=frame, ha="center", va="center", bbox=blank)
    return dict(zip(ordered, places, strict=True))


def cells(axis: Axis) -> tuple[np.ndarray, np.ndarray]:
    """The edges and the middle of a cell around each tick."""
    scale = axis.get_transform()
    spots = np.asarray(scale.transform(axis.get_ticklocs()), float)
    first, last = np.diff(spots)[[0, -1]] if len(spots) > 1 else (1, 1)
    around = np.array([spots[0] - first, *spots, spots[-1] + last])
    edges, restore = (around[1:] + around[:-1]) / 2, scale.inverted().transform
    return restore(edges), restore((edges[1:] + edges[:-1]) / 2)


def _closest(spots: np.ndarray) -> float:
    return np.diff(spots).min() / np.ptp(spots)


def _legible(names: list[str], shares: np.ndarray, along: str) -> list[str]:
    """Leave out each label that would run into the one before it."""
    shown, end = [], -np.inf
    for name, share in zip(names, shares, strict=True):
        half = (len(name) + 0.3 if along == "x" else 1.3) / (2 * _LETTERS)
        shown.append(name if share - half > end else "")
        end = share + half if shown[-1] else end
    return shown
