"""One panel of a command's figures, on the user's own axes and in the user's own style."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from importlib import import_module
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.container import BarContainer, ErrorbarContainer
from matplotlib.lines import Line2D

from vemodels.errors import InputError, check_choice, check_type, unknown
from vemodels.experiments.commands import FIGURES
from vemodels.experiments.results import Results, values_taken

Looks = Mapping[str, Mapping[str, Any]]


def plot_values(
    results: Results,
    ax: Axes | None = None,
    *,
    x: str | None = None,
    y: str | None = None,
    looks: Looks | None = None,
    points: bool = False,
    **where: Any,
) -> Axes:
    """Plot a score against a setting, with 95% intervals, for `run`, `memory` or `compare`.

    Args:
        results: the results of `sweep` or `Results.load`.
        ax: the axes to draw on. By default a new pyplot figure is made.
        x: the setting on the x axis. The default is `rank`, or `memory_states` for `memory`.
        y: the column on the y axis. The default is `value`, or `normalized` for `memory`.
        looks: line properties, such as `color`, `marker` or a new `label`, keyed by the line's
            label in the legend. Its band takes the colour too, and `visible=False` hides both.
        points: whether to show each seed, as in `Results.figures`.
        where: filters on the rows, such as `env="catch"` or `loss=["mle", "ve"]`. They must leave
            one value for each setting that the panel cannot show.

    Returns:
        The axes, without a title or a legend.

    Examples:
        >>> from vemodels.experiments import plot_values, sweep
        >>> results = sweep("run", env="catch", loss="mle", rank="full", transitions=[500, 20_000])
        >>> ax = plot_values(results, x="transitions", looks={"MLE": {"label": "counts"}})
        >>> ax.get_legend_handles_labels()[1]
        ['counts', 'true model', 'empirical model', 'random policy']
    """
    return plot_panel(results, "values", ax, x=x, y=y, looks=looks, points=points, **where)


def plot_curves(
    results: Results,
    ax: Axes | None = None,
    *,
    y: str | None = None,
    looks: Looks | None = None,
    points: bool = False,
    **where: Any,
) -> Axes:
    """Plot learning curves, for `learn`, `ppo`, or `run` with DQN. See `plot_values` for arguments.

    For `ppo`, `y` may be `value`, `discounted_value`, `critic_loss`, `successor_loss` or
    `discrepancy_loss`.
    """
    return plot_panel(results, "curves", ax, y=y, looks=looks, points=points, **where)


def plot_panel(
    results: Results,
    name: str,
    ax: Axes | None = None,
    *,
    x: str | None = None,
    y: str | None = None,
    looks: Looks | None = None,
    points: bool = False,
    **where: Any,
) -> Axes:
    """Plot one panel of a command's figures, by its name. See `plot_values` for the arguments.

    | command | names |
    |---|---|
    | `run` | `values`, `curves`, `paired-differences`, `ve-minus-mle`, `other-goals` |
    | `run` with a neural model | also `importances` and `errors` |
    | `learn`, `ppo` | `curves` |
    | `assess` | `errors` (with any of the three as `y`) |
    | `improve` | `estimates` |
    | `discrepancy` | `gains`, `places`, `depths`, `discrepancy-by-observation` |
    | `memory` | `values`, `machine`, and from a log `gains` |
    | `compare` | `values`, and in a table `discrepancy-vs-return` (with any discrepancy as `x`) |
    """
    check_type("results", results, Results, "Results, from sweep or Results.load")
    if results.command not in FIGURES:
        raise InputError(f"`{results.command}` has no figure.")
    known = import_module(f"vemodels.experiments.figures.{results.command}").panels_of(results)
    check_choice(f"name of a panel of `{results.command}`:", name, list(known))
    panel = known[name]
    given = {axis: column for axis, column in {"x": x, "y": y}.items() if column is not None}
    for axis, column in given.items():
        if axis not in panel.options:
            raise InputError(f"The panel {name} of `{results.command}` has no choice of {axis}.")
        if name != "curves":
            check_choice("column", column, results.table)
    options = {**panel.options, **given}
    if name in ("values", "paired-differences"):
        check_choice("setting", options["x"], results.settings)
    rows = _filtered(results, where, (*panel.spans, options.get("x", "seed")))
    results = replace(results, points=points)
    return restyled(ax, lambda axes: panel.draw(axes, results, rows, **options), looks)


def _filtered(results: Results, where: Mapping[str, Any], spans: tuple[str, ...]) -> pd.DataFrame:
    """Filter the rows. A row is kept if the filter's setting does not apply to it."""
    kept = dict(enumerate(results.rows))
    for name, wanted in where.items():
        check_choice("setting", name, results.settings)
        wanted = list(wanted) if isinstance(wanted, list | range) else [wanted]
        if missing := [value for value in wanted if value not in results.settings[name]]:
            raise unknown(name, missing[0], map(str, results.settings[name]))
        kept = {index: row for index, row in kept.items() if _matches(row, name, wanted)}
    if not kept:
        raise InputError(f"No row has {', '.join(f'{k}={v!r}' for k, v in where.items())}.")
    taken = values_taken(kept.values(), results.settings)
    if left := replace(results, rows=[*kept.values()], settings=taken).varying(beyond=spans):
        choices = [value for value in taken[left[0]] if value is not None]
        raise InputError(
            f"These rows differ in {' and '.join(left)}, which one panel cannot show. Choose, as "
            f"in {left[0]}={choices[0]!r}, from {', '.join(map(str, choices))}."
        )
    return results.table.loc[list(kept)]


def _matches(row: Mapping[str, Any], name: str, wanted: list[Any]) -> bool:
    is_baseline = name == "memory_states" and row.get("objective") == "none"
    return row[name] in wanted or is_baseline or (row[name] is None and name != "memory")


def restyled(ax: Axes | None, draw: Callable[[Axes], None], looks: Looks | None) -> Axes:
    """Draw on the user's axes, and give the series that this adds the user's looks."""
    check_type("ax", ax, Axes | None, "matplotlib axes")
    check_type("looks", looks, Mapping | None, 'a dict, such as {"VE": {"color": "black"}}')
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(layout="constrained").add_subplot()
    earlier = {id(each) for each in (*ax.get_children(), *ax.containers)}
    draw(ax)
    drawn: list[Any] = [x for x in (*ax.get_children(), *ax.containers) if id(x) not in earlier]
    labels = [str(each.get_label() or "_") for each in drawn]
    series = {label: each for label, each in zip(labels, drawn, strict=True) if label[0] != "_"}
    for label, look in (looks or {}).items():
        check_choice("series", label, series)
        beside = [each for each in ax.get_children() if each.get_gid() == label]
        _restyle(series[label], [each for each in beside if id(each) not in earlier], look)
    return ax


def _restyle(series: Any, beside: list[Any], look: Mapping[str, Any]) -> None:
    """`beside` holds the series' band or error bars, which have no label of their own."""
    own = {name: value for name, value in look.items() if name != "label"}
    shared = {name: own[name] for name in ("color", "visible") if name in own}
    marked = [series]
    if isinstance(series, ErrorbarContainer):
        marked, beside = [series.lines[0]], series.get_children()
    elif isinstance(series, BarContainer):
        marked = series.patches
    elif isinstance(series, Line2D) and not len(series.get_path()):  # Only a legend entry.
        marked, beside = [series, *beside], []
    for artist in beside:
        artist.set(**shared)
    for artist in marked:
        artist.set(**own)
    label = look.get("label", series.get_label())
    series.set_label(label if look.get("visible", True) else "_hidden")
