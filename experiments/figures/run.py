"""The figures of `run`: values against each setting, paired differences, and learning curves.

Some words and references depend on the task. It is opened from its name in the rows, unless that
would read or run the user's files.
"""

import warnings
from contextlib import suppress
from functools import partial
from itertools import product
from typing import Any

import gymnasium
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from vemodels._support import registry
from vemodels.environments import catalog
from vemodels.environments.task import Task
from vemodels.errors import InputError
from vemodels.experiments.figures import coordinates, panels, style
from vemodels.experiments.figures.panels import Panel, arrange
from vemodels.experiments.results import Results
from vemodels.experiments.stages import tasks
from vemodels.experiments.summaries import run as summary
from vemodels.experiments.summaries.statistics import about_seeds, groups, paired_difference
from vemodels.tabular import bellman

_REFERENCES = {
    "true_model_value": style.TRUE_MODEL,
    "empirical_value": style.EMPIRICAL_MODEL,
    "fitted_q_value": {"color": style.COLOURS[5], "ls": ":", "label": "fitted Q, with no model"},
    "uniform_value": style.RANDOM_POLICY,
}
_BASELINE = {"color": style.COLOURS[1], "linestyle": "--", "label": "reconstruction (MLE)"}
_USUAL = "ve", "mle"
_GRID = "rank", "basis_size"
_OF_VECTORS = "model", "model_width"  # Rows from before version 0.3 name no model.
_NARROW = 0.09  # A cell with less of the grid's width has its number turned upright.
_MOST_PAIRS = 100_000
_SIZE_LABELS = {
    "polytope": "value functions",
    "kmeans": "clusters",
    "improvement": "value functions",
    "networks": "network width",
}


def draw(results: Results) -> dict[str, Figure]:
    table, by = results.table, results.varying(beyond=("loss",))
    figures = {}
    for x in "rank", *(name for name in ("basis_size", "transitions") if name in by):
        others, values = [name for name in by if name != x], partial(_values, x=x)
        figure = arrange(results, table, others, _title_of(table), values, sharey=True)
        figures[f"value-vs-{x.replace('_', '-')}"] = figure
    if set(_GRID) <= set(by):
        figures["median-slices"] = _median_slices(results, [x for x in by if x not in _GRID])
    figures |= _differences(results)
    if any("returns" in details for details in results.details):
        figures["learning-curves"] = _learning_curves(results, by or ["rank"])
    if any("importances" in details for details in results.details):
        figures["what-was-kept"] = coordinates.draw(results, by or ["rank"])
    if "other_goals_value" in table:
        figures["other-goals"] = _goals_figure(results)
    if summary.errors_of(table):
        figures["error-vs-return"] = _against_errors(results)
    if _policy_counts(table).nunique() > 1:
        title = f"The rank is the latent size: {about_seeds(table)}"
        figure = arrange(results, table, by, title, _against_policies, columns=4, sharey=True)
        figures["rank-and-policies"] = figure
    return figures


def panels_of(results: Results) -> dict[str, Panel]:
    return {
        "values": Panel(_values, ("loss",), {"x": "rank", "y": "value"}),
        "curves": Panel(_curves, ("loss",)),
        "ve-minus-mle": Panel(_ve_minus_mle, ("loss", *_GRID)),
        "paired-differences": Panel(_paired, ("model", "loss"), {"x": "rank"}),
        "other-goals": Panel(_other_goals, ("loss", "rank")),
        "importances": Panel(coordinates.importances, ("loss",)),
        "errors": Panel(coordinates.errors, ("loss",)),
    }


def _values(axes: Axes, results: Results, rows: pd.DataFrame, x: str, y: str = "value") -> None:
    places = _positions(axes, rows, x)
    series = panels.split(rows, results.table["loss"])
    panels.each_series(axes, series, x, y, places, results.points)
    if y == "value":
        rows = _with_random_policy(rows)
        for column, look in _REFERENCES.items():
            varies = column in rows and rows.groupby("seed")[column].nunique().max() > 1
            if varies and len(places) > 1:
                panels.each_series(axes, [(rows, look)], x, column, places)
            else:
                panels.level(axes, rows, column, **look)
    axes.set_ylabel(_label_of(rows, y))


def _median_slices(results: Results, by: list[str]) -> Figure:
    grids = groups(results.table, by)[: style.MAX_PANELS // 2]
    figure, made = style.panels(2 * len(grids), columns=2)
    for (key, rows), left, right in zip(grids, made[::2], made[1::2], strict=True):
        right.sharey(left)
        for axes, x, fixed in ((left, "rank", "basis_size"), (right, "basis_size", "rank")):
            taken = style.in_order(rows[fixed])
            median = taken[(len(taken) - 1) // 2]
            _values(axes, results, rows[rows[fixed] == median], x)
            axes.set_title(style.describe(key | {fixed: median}))
    return style.finish(figure, _title_of(results.table))


def _learning_curves(results: Results, by: list[str]) -> Figure:
    table = panels.with_detail(results, results.table, "returns")
    apart = table["dqn_steps"].median() / len(results.details[table.index[0]]["returns"])
    title = f"Double DQN: {about_seeds(table)}\n{panels.about_episodes(apart, step_limit(table))}"
    return arrange(results, table, by, title, _curves, sharey=True)


def _curves(axes: Axes, results: Results, rows: pd.DataFrame) -> None:
    rows = panels.with_detail(results, rows, "returns")
    panels.require(len(rows), "learning curves, which only the planner dqn gives")

    def draw(own: pd.DataFrame, y: str, look: dict, points: bool = False) -> None:
        seeds = [results.details[index] for index in own.index]
        steps = np.linspace(0, rows["dqn_steps"].iloc[0], len(seeds[0][y]) + 1)[1:]
        panels.curve(axes, [each | {"steps": steps} for each in seeds], y, points, **look)

    for own, look in panels.split(rows, results.table["loss"]):
        draw(own, "returns", look | {"marker": None}, results.points)
    draw(rows.drop_duplicates("seed"), "true_returns", style.TRUE_MODEL)
    panels.label_steps(axes, "environment steps")
    panels.level(axes, rows, "uniform_value", **style.RANDOM_POLICY)
    axes.set_ylabel(_label_of(rows))


def _against_errors(results: Results) -> Figure:
    errors = summary.errors_of(results.table)[:2]
    tasks = groups(results.table, ["env"])[: style.MAX_PANELS // 2]
    figure, made = style.panels(len(errors) * len(tasks), columns=len(tasks))
    for axes, (error, (key, rows)) in zip(made, product(errors, tasks), strict=True):
        for own, look in panels.split(rows, results.table["loss"]):
            axes.scatter(own[error], own["value"], s=16, alpha=0.7, lw=0, **look)
        title = f"{style.describe(key)}\nrank correlation {summary.correlation(rows, error):.2f}"
        axes.set(xlabel=error.replace("_", " "), ylabel="return", title=title)
    title = "Each point is a model. A correlation of 1 means that lower error always earns more."
    return style.finish(figure, title)


def _policy_counts(rows: pd.DataFrame) -> pd.Series:
    """Each row's random policies, or NaN under a loss other than muzero."""
    named = map(registry.without_keywords, rows["loss"])
    found = [keys.get("policies", 0) if name == "muzero" else np.nan for name, keys in named]
    return pd.Series(found, rows.index, "Int64")


def _against_policies(axes: Axes, results: Results, rows: pd.DataFrame) -> None:
    """The paper's plot of rank against basis size, for a latent model. Its basis is the number of
    random policies whose values it must predict."""
    own = rows.assign(policies=_policy_counts(rows)).dropna(subset="policies")
    places = panels.positions(axes, own["policies"], "random policies")
    series = [(own, style.looks(["muzero"])["muzero"])]
    panels.each_series(axes, series, "policies", "value", places, results.points)
    panels.level(axes, rows[rows["loss"] == "mle"], "value", results.points, **_BASELINE)
    panels.level(axes, rows, "uniform_value", **style.RANDOM_POLICY)
    axes.set_ylabel("episode return")


def _goals_figure(results: Results) -> Figure:
    table = results.table.dropna(subset="other_goals_value")
    title = "Planning for other goals in the same model. Each label is a model's rank."
    title = "\n".join([title, about_seeds(table), *summary.about_true_mdp(table)])
    draws = (partial(_other_goals, only=loss) for loss in table["loss"].unique())
    return arrange(results, table, results.varying(beyond=("loss", "rank")), title, *draws)


def _other_goals(axes: Axes, results: Results, rows: pd.DataFrame, only: str | None = None) -> None:
    """Return on the task that a model was fitted under, against return on other goals."""
    panels.require("other_goals_value" in rows, "other goals. Run with --other-goals N")
    best = rows["other_goals_optimal"].mean()
    extent = [rows["true_model_value"].max(), best]
    if only:
        axes.set_title(f"{style.label(only)}, {axes.get_title()}".removesuffix(", "))
    for own, look in panels.split(rows, results.table["loss"]):
        by_rank = {at["rank"]: alike for at, alike in groups(own, ["rank"])}
        ranks = style.in_order(by_rank)
        x, x_margins = panels.bounds(by_rank[rank]["value"] for rank in ranks)
        y, y_margins = panels.bounds(by_rank[rank]["other_goals_value"] for rank in ranks)
        if only not in (None, own["loss"].iloc[0]):
            axes.plot(x, y, color="#CCCCCC", lw=0.8, zorder=1, label="the other panels' losses")
        else:
            bars = {"color": look["color"], "elinewidth": 0.6, "fmt": "none", "gid": look["label"]}
            axes.errorbar(x, y, y_margins, x_margins, **bars)
            if panels.shows_seeds(by_rank.values(), results.points):
                panels.seed_points(axes, own["value"], own["other_goals_value"], look)
            look["label"] = None if only else look["label"]  # Its panel's title names it.
            axes.plot(x, y, **look)
            _label_ranks(axes, ranks, np.column_stack([x, y]), extent)
    axes.axvline(rows["true_model_value"].mean(), **style.TRUE_MODEL)
    axes.axhline(best, **style.REFERENCE_LINE, gid=style.TRUE_MODEL["label"])
    if (floor := _with_random_policy(rows)["uniform_value"]).notna().any():
        axes.axvline(floor.mean(), **style.RANDOM_POLICY)
    axes.update_datalim([(0, 0)])
    axes.autoscale()
    axes.set(xlabel="mean value on the trained task", ylabel="mean value on other goals")


def _label_ranks(axes: Axes, ranks: list, points: np.ndarray, extent: list[float]) -> None:
    """Put each label on the clearest side of its point. Close points share one, such as "2–50"."""
    scaled = points / np.maximum(np.abs(extent), 1e-9)
    is_apart = np.linalg.norm(np.diff(scaled, axis=0), axis=1) > 0.065
    taken = [*np.linspace(scaled[:-1], scaled[1:], 6).reshape(-1, 2), *scaled]
    for run in np.split(np.arange(len(ranks)), np.flatnonzero(is_apart) + 1):
        text = "–".join(str(ranks[index]) for index in sorted({run[0], run[-1]}))
        middle = run[len(run) // 2]
        # Directly above, below and beside a point are its error bars.
        sides = np.array([(-1, 1), (1, -1), (-1, -1), (1, 1)])
        spots = scaled[middle] + sides * (0.025 + 0.013 * len(text), 0.05)
        room = np.linalg.norm(spots[:, None] - taken, axis=-1).min(1).clip(max=0.06)
        best = np.argmax(room * (spots[:, 0] < 0.98))
        taken.append(spots[best])
        shift = 3 * sides[best]
        ha, va = "left" if shift[0] > 0 else "right", "bottom" if shift[1] > 0 else "top"
        axes.annotate(text, points[middle], shift, textcoords="offset points", ha=ha, va=va, size=8)


def _differences(results: Results) -> dict[str, Figure]:
    figures, compared = {}, results
    pairs = [_USUAL] if set(_USUAL) <= set(results.table["loss"]) else []
    if results.baseline:
        compared = summary.by_learner(results)
        baseline, rivals = summary.baseline_and_rivals(compared)
        pairs = [(rival, baseline) for rival in rivals]
    table, varying = results.table, compared.varying(beyond=("loss",))
    if pairs and results.baseline:
        by = [name for name in varying if name != "rank"]
        title = _title_of(table, "paired differences, with 95% intervals")
        figures["paired-differences"] = arrange(results, table, by, title, _paired)
    if pairs and set(_GRID) <= set(varying):
        by = [name for name in varying if name not in _GRID]
        title = _title_of(compared.table, "paired differences")
        draws = (partial(_grid, pair=pair) for pair in pairs)
        figure = arrange(compared, compared.table, by, title, *draws, columns=2, size=(5.4, 3.7))
        note = "In brackets: the 95% interval includes 0, or neither beats random."
        figure.supxlabel(note, fontsize=8)
        figures["ve-minus-mle" if pairs == [_USUAL] else "difference-grids"] = figure
    return figures


def _paired(axes: Axes, results: Results, rows: pd.DataFrame, x: str = "rank") -> None:
    results = summary.by_learner(results)
    rows, (baseline, _) = results.table.loc[rows.index], summary.baseline_and_rivals(results)
    alike = [rows[name] for name in ("seed", *results.varying(beyond=("loss",)))]
    theirs = rows["value"].where(rows["loss"] == baseline).groupby(alike, sort=False, dropna=False)
    gaps = rows.assign(value=rows["value"] - theirs.transform("mean"))[rows["loss"] != baseline]
    places = _positions(axes, rows, x)
    series = panels.split(gaps, results.table["loss"])
    for _, look in series:
        look["label"] += f" − {style.label(baseline)}"
    panels.each_series(axes, series, x, "value", places, results.points)
    axes.axhline(0, **style.REFERENCE_LINE)
    axes.set_ylabel(f"difference in {_label_of(rows)}")


def _grid(axes: Axes, results: Results, rows: pd.DataFrame, pair: tuple[str, str]) -> None:
    panels.require("basis_size" in rows, "basis sizes")
    rows = _with_random_policy(rows).dropna(axis=1, how="all")
    xs, ys = _positions(axes, rows, "rank"), _positions(axes, rows, "basis_size", "y")
    means, is_clear = np.full((len(ys), len(xs)), np.nan), {}
    for at, own in groups(rows.dropna(subset=["basis_size", "rank"]), ["basis_size", "rank"]):
        place = list(ys).index(at["basis_size"]), list(xs).index(at["rank"])
        difference = paired_difference(own, "loss", *pair)
        if not np.isnan(difference.mean):
            means[place] = difference.mean
            is_clear[place] = difference.sign and summary.either_beats_random(own, *pair)
    reach = np.abs(np.nan_to_num(means)).max() or 1.0
    (x_edges, x_middles), (y_edges, y_middles) = map(panels.cells, (axes.xaxis, axes.yaxis))
    image = axes.pcolormesh(x_edges, y_edges, means, cmap="RdBu", vmin=-reach, vmax=reach)
    axes.set(xlim=x_edges[[0, -1]], ylim=y_edges[[0, -1]])
    widths = np.diff(axes.xaxis.get_transform().transform(x_edges))
    for (y, x), clear in is_clear.items():
        text = f"{means[y, x]:+.{max(0, 1 - int(np.log10(reach) // 1))}f}".replace("-", "−")
        text = text if clear else f"({text})"
        number = axes.text(x_middles[x], y_middles[y], text, ha="center", va="center", size=8)
        number.set_color("white" if abs(means[y, x]) > 0.6 * reach else "black")
        number.set_rotation(90 if widths[x] < _NARROW * widths.sum() else 0)
    axes.figure.colorbar(image, label=" − ".join(map(style.label, pair)))
    axes.grid(False)


def _ve_minus_mle(axes: Axes, results: Results, rows: pd.DataFrame) -> None:
    panels.require(set(_USUAL) <= set(rows["loss"]), "pairs of ve and mle")
    _grid(axes, results, rows, _USUAL)


def _title_of(table: pd.DataFrame, what: str = "95% intervals") -> str:
    named = [name for name in ("env", "basis", "basis_size", "planner") if name in table]
    fixed = {name: table[name].iloc[0] for name in named if table[name].nunique() == 1}
    if fixed.get("basis") == "networks" and "basis_size" not in table:  # No loss used it.
        del fixed["basis"]
    lines = style.describe(fixed), about_seeds(table, what), *summary.about_true_mdp(table)
    return "\n".join(lines).strip()


def _positions(axes: Axes, rows: pd.DataFrame, name: str, along: str = "x") -> dict[Any, float]:
    label = "model rank" if name == "rank" else name.replace("_", " ")
    if name == "basis_size":
        label = _SIZE_LABELS.get(rows["basis"].iloc[0], label)
    return panels.positions(axes, rows[name].dropna(), label, along)


def _label_of(rows: pd.DataFrame, column: str = "value") -> str:
    """What a column of `run` measures, which depends on the task."""
    if column not in ("value", "start_value", "discounted_value"):
        return column.replace("_", " ")
    if _has(rows, *_OF_VECTORS):
        return "episode return" if column == "value" else "discounted return"
    if _has(rows, "true_model_value"):
        return "mean value" if column == "value" else "value from the start"
    return "discounted return"


def step_limit(rows: pd.DataFrame) -> int | None:
    return task.step_limit if (task := _task(rows)) else None


def _with_random_policy(rows: pd.DataFrame) -> pd.DataFrame:
    """Add the value of random actions to rows of version 0.1, which did not store it."""
    if "uniform_value" in rows or _has(rows, *_OF_VECTORS):
        return rows
    mdp = task.mdp if (task := _task(rows)) else None
    if not mdp or mdp.rewards.size > _MOST_PAIRS:
        return rows.assign(uniform_value=None)
    return rows.assign(uniform_value=mdp.evaluate(bellman.uniform_policy(mdp.allowed)).mean())


def _has(rows: pd.DataFrame, *columns: str) -> bool:
    return rows.filter(columns).notna().any(axis=None)


def _task(rows: pd.DataFrame) -> Task | None:
    if "discount" not in rows or len(rows[["env", "discount"]].drop_duplicates()) != 1:
        return None
    name = str(rows["env"].iloc[0])
    homes = {f"gym:{x.id}".lower(): str(x.entry_point) for x in gymnasium.registry.values()}
    with suppress(InputError, OSError), warnings.catch_warnings(action="ignore"):
        plain = registry.without_keywords(name)[0].lower()
        is_in_gymnasium = homes.get(plain, "").startswith(("gymnasium.", "vemodels."))
        if (plain in catalog.TASKS or is_in_gymnasium) and not registry.is_users(name):
            return tasks.named(name, float(rows["discount"].iloc[0]))
    return None
