"""The figures of `run`: values against each setting, and DQN's learning curves."""

from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from vemodels._support.registry import without_keywords
from vemodels.experiments.figures import coordinates, panels, ranges, style
from vemodels.experiments.figures.panels import Panel
from vemodels.experiments.figures.ranges import scale_of, with_random_policy
from vemodels.experiments.results import Results
from vemodels.experiments.summaries.run import (
    about_true_mdp,
    correlation,
    either_beats_random,
    errors_of,
)
from vemodels.experiments.summaries.statistics import about_seeds, groups, paired_difference

_SIZE_LABELS = {
    "polytope": "value functions",
    "kmeans": "clusters",
    "improvement": "value functions",
    "networks": "network width",
}
_REFERENCES = {
    "true_model_value": style.TRUE_MODEL,
    "empirical_value": style.EMPIRICAL_MODEL,
    "fitted_q_value": {"color": style.COLOURS[5], "ls": ":", "label": "fitted Q, with no model"},
    "uniform_value": style.RANDOM_POLICY,
}
_BASELINE = {"color": style.COLOURS[1], "linestyle": "--", "label": "reconstruction (MLE)"}
_Grids = list[tuple[dict, pd.DataFrame]]


def draw(results: Results) -> dict[str, Figure]:
    table = results.table
    varying = results.varying(beyond=("loss",))
    figures = {"value-vs-rank": _against(results, "rank")}
    if "basis_size" in varying:
        figures["value-vs-basis-size"] = _against(results, "basis_size")
    if "transitions" in varying:
        figures["value-vs-transitions"] = _against(results, "transitions")
    if {"rank", "basis_size"} <= set(varying):
        others = [name for name in varying if name not in ("rank", "basis_size")]
        grids = list(groups(table, others))[: style.MAX_PANELS // 2]
        figures["median-slices"] = _median_slices(results, grids)
        if {"ve", "mle"} <= set(table["loss"]):
            figures["ve-minus-mle"] = _difference_grids(results, grids)
    if any("returns" in details for details in results.details):
        figures["learning-curves"] = _learning_curves(results)
    if any("importances" in details for details in results.details):
        figures["what-was-kept"] = coordinates.draw(results)
    if "other_goals_value" in table:
        figures["other-goals"] = _goals_figure(results)
    if errors_of(table):
        figures["error-vs-return"] = _against_errors(results)
    if len(_policy_counts(table).dropna().unique()) > 1:
        figures["rank-and-policies"] = _against_policies(results)
    return figures


def values(axes: Axes, results: Results, rows: pd.DataFrame, x: str, y: str = "value") -> None:
    places, (label, within) = panels.positions(axes, rows[x].dropna()), scale_of(rows, y)
    looks = panels.loss_looks(results)
    series = [(own, looks[key["loss"]]) for key, own in groups(rows, ["loss"])]
    panels.each_series(axes, series, x, y, places, within)
    if y == "value":
        rows = with_random_policy(rows)
        for column, look in _REFERENCES.items():
            varies = column in rows and rows.groupby("seed")[column].nunique().max() > 1
            if varies and len(places) > 1:
                panels.each_series(axes, [(rows, look)], x, column, places, within)
            else:
                panels.level(axes, rows, column, within, **look)
    axes.set(xlabel=_x_label(rows, x), ylabel=label)


def differences(axes: Axes, results: Results, rows: pd.DataFrame) -> None:
    panels.require({"ve", "mle"} <= set(rows["loss"]), "pairs of ve and mle")
    panels.require("basis_size" in rows, "basis sizes")
    rows = with_random_policy(rows).dropna(axis=1, how="all")
    ranks, sizes = style.in_order(rows["rank"]), style.in_order(rows["basis_size"])
    means, is_clear = np.full((len(sizes), len(ranks)), np.nan), {}
    for at, own in groups(rows, ["basis_size", "rank"]):
        place = sizes.index(at["basis_size"]), ranks.index(at["rank"])
        difference = paired_difference(own, "loss", "ve", "mle")
        means[place] = difference.mean
        is_clear[place] = difference.sign and either_beats_random(own, "ve", "mle")
    reach = np.abs(np.nan_to_num(means)).max() or 1.0
    for (y, x), clear in is_clear.items():
        text = f"{means[y, x]:+.{max(0, 1 - int(np.log10(reach) // 1))}f}"
        colour = "white" if abs(means[y, x]) > 0.6 * reach else "black"
        text = text if clear else f"({text})"
        axes.text(x, y, text, ha="center", va="center", fontsize=8, color=colour)
    image = axes.imshow(means, "RdBu", aspect="auto", origin="lower", vmin=-reach, vmax=reach)
    axes.figure.colorbar(image, label="VE − MLE")
    axes.set_xticks(range(len(ranks)), map(style.label, ranks))
    axes.set_yticks(range(len(sizes)), map(style.label, sizes))
    axes.set(xlabel="model rank", ylabel=_x_label(rows, "basis_size"))
    axes.grid(False)


def _against(results: Results, x: str) -> Figure:
    by = [name for name in results.varying(beyond=("loss",)) if name != x]
    slices, title = groups(results.table, by), _title(results.table)
    return panels.arrange(results, partial(values, x=x), slices, title, sharey="env" not in by)


def _median_slices(results: Results, grids: _Grids) -> Figure:
    figure, made = style.panels(2 * len(grids), columns=2)
    for (key, rows), left, right in zip(grids, made[::2], made[1::2], strict=True):
        right.sharey(left)
        for axes, x, fixed in ((left, "rank", "basis_size"), (right, "basis_size", "rank")):
            taken = style.in_order(rows[fixed])
            median = taken[(len(taken) - 1) // 2]
            values(axes, results, rows[rows[fixed] == median], x)
            axes.set_title(style.describe(key | {fixed: median}))
    return style.finish(figure, _title(pd.concat(rows for _, rows in grids)))


def _difference_grids(results: Results, grids: _Grids) -> Figure:
    columns = min(len(grids), 2)
    lines = -(-len(grids) // columns)
    figure = Figure(figsize=(5 * columns, 3.7 * lines + 0.4), layout="constrained")
    for number, (key, rows) in enumerate(grids, 1):
        axes = figure.add_subplot(lines, columns, number, title=style.describe(key))
        differences(axes, results, rows)
    figure.suptitle(_title(pd.concat(rows for _, rows in grids), "paired differences"))
    figure.supxlabel(
        "In brackets: the 95% interval includes 0, or neither beats random.", fontsize=8
    )
    return figure


def _x_label(rows: pd.DataFrame, x: str) -> str:
    if x == "basis_size":
        return _SIZE_LABELS.get(rows["basis"].iloc[0], "basis size")
    return "model rank" if x == "rank" else x.replace("_", " ")


def _title(table: pd.DataFrame, what: str = "95% intervals") -> str:
    named = [name for name in ("env", "basis", "basis_size", "planner") if name in table]
    fixed = {name: table[name].iloc[0] for name in named if table[name].nunique() == 1}
    if fixed.get("basis") == "networks" and "basis_size" not in table:  # No loss used it.
        del fixed["basis"]
    lines = style.describe(fixed), about_seeds(table, what), *about_true_mdp(table)
    return "\n".join(lines).strip()


def _learning_curves(results: Results) -> Figure:
    table = panels.with_detail(results, results.table, "returns")
    by = results.varying(beyond=("loss",)) or ["rank"]
    apart = table["dqn_steps"].median() / len(results.details[table.index[0]]["returns"])
    episodes = panels.about_episodes(apart, ranges.step_limit(table))
    slices, title = list(groups(table, by)), f"Double DQN: {about_seeds(table)}\n{episodes}"
    columns = 4 if len(slices) > 9 else 3
    return panels.arrange(results, curves, slices, title, columns=columns, sharey="env" not in by)


def curves(axes: Axes, results: Results, rows: pd.DataFrame) -> None:
    rows = panels.with_detail(results, rows, "returns")
    panels.require(len(rows), "learning curves, which only the planner dqn gives")
    label, within = scale_of(rows)

    def draw(own: pd.DataFrame, name: str, look: dict) -> None:
        if found := [results.details[index][name] for index in own.index]:
            steps = np.linspace(0, rows["dqn_steps"].iloc[0], len(found[0]) + 1)[1:]
            panels.against_steps(axes, steps, found, within, **look)

    for loss, look in panels.loss_looks(results).items():
        draw(rows[rows["loss"] == loss], "returns", look | {"marker": None})
    draw(rows.drop_duplicates("seed"), "true_returns", style.TRUE_MODEL)
    panels.label_steps(axes, "environment steps")
    panels.level(axes, rows, "uniform_value", within, **style.RANDOM_POLICY)
    axes.set_ylabel(label)


def _against_errors(results: Results) -> Figure:
    errors, looks = errors_of(results.table)[:2], panels.loss_looks(results)
    tasks = list(groups(results.table, ["env"]))[: style.MAX_PANELS // 2]
    figure, made = style.panels(len(errors) * len(tasks), columns=len(tasks))
    for axes, (error, (key, rows)) in zip(made, product(errors, tasks), strict=True):
        for loss, own in rows.groupby("loss", sort=False):
            axes.scatter(own[error], own["value"], s=16, alpha=0.7, lw=0, **looks[loss])
        title = f"{style.describe(key)}\nrank correlation {correlation(rows, error):.2f}"
        axes.set(xlabel=error.replace("_", " "), ylabel="return", title=title)
    return style.finish(
        figure,
        "Each point is a model. A correlation of 1 means that lower error always earns more.",
    )


def _policy_counts(rows: pd.DataFrame) -> pd.Series:
    """Each row's random policies, or NaN under a loss other than muzero."""
    named = map(without_keywords, rows["loss"])
    found = [keys.get("policies", 0) if name == "muzero" else np.nan for name, keys in named]
    return pd.Series(found, rows.index, "Int64")


def _against_policies(results: Results) -> Figure:
    """The paper's plot of rank against basis size, for a latent model. Its basis is the number of
    random policies whose values it must predict."""
    table = results.table.assign(policies=_policy_counts(results.table))
    slices = list(groups(table, results.varying(beyond=("loss",))))
    figure, shown = style.grid(slices, columns=4, sharey=True)
    for axes, rows in shown:
        places = panels.positions(axes, rows["policies"].dropna())
        within = ranges.possible(rows, "return")
        series = [(rows.dropna(subset="policies"), style.looks(["muzero"])["muzero"])]
        panels.each_series(axes, series, "policies", "value", places, within)
        panels.level(axes, rows[rows["loss"] == "mle"], "value", within, **_BASELINE)
        panels.level(axes, rows, "uniform_value", within, **style.RANDOM_POLICY)
        axes.set(xlabel="random policies", ylabel="episode return")
    return style.finish(figure, f"The rank is the latent size: {about_seeds(table)}")


def _goals_figure(results: Results) -> Figure:
    """How well each tabular model serves other goals."""
    table = results.table.dropna(subset="other_goals_value")
    slices = groups(table, results.varying(beyond=("loss", "rank")))
    losses = table["loss"].unique()
    figure, shown = style.grid(
        [({"loss": loss} | key, (rows, loss)) for key, rows in slices for loss in losses]
    )
    for axes, (rows, loss) in shown:
        other_goals(axes, results, rows, loss)
    title = "Planning for other goals in the same model. Each label is a model's rank."
    return style.finish(figure, "\n".join([title, about_seeds(table), *about_true_mdp(table)]))


def other_goals(axes: Axes, results: Results, rows: pd.DataFrame, only: str | None = None) -> None:
    """Return on the task that a model was fitted under, against return on other goals."""
    panels.require("other_goals_value" in rows, "other goals. Run with --other-goals N")
    best = rows["other_goals_optimal"].mean()
    within = {"value": scale_of(rows)[1], "other_goals_value": (0, best)}
    for loss, look in panels.loss_looks(results).items():
        by_rank = {at["rank"]: own for at, own in groups(rows[rows["loss"] == loss], ["rank"])}
        ranks = style.in_order(by_rank)
        (x, *x_ends), (y, *y_ends) = (
            panels.bounds([by_rank[rank][column] for rank in ranks], within[column])
            for column in within
        )
        if only not in (None, loss):
            axes.plot(x, y, color="#CCCCCC", lw=0.8, zorder=1, label="the other panels' losses")
        elif ranks:
            bars = {"color": look["color"], "elinewidth": 0.6, "fmt": "none", "gid": look["label"]}
            axes.errorbar(x, y, np.abs(y_ends - y), np.abs(x_ends - x), **bars)
            look["label"] = None if only else look["label"]  # Its panel's title names it.
            axes.plot(x, y, **look)
            _label_ranks(
                axes, ranks, np.column_stack([x, y]), [rows["true_model_value"].max(), best]
            )
    axes.axvline(rows["true_model_value"].mean(), **style.TRUE_MODEL)
    axes.axhline(best, **style.REFERENCE_LINE, gid=style.TRUE_MODEL["label"])
    if (floor := with_random_policy(rows)["uniform_value"]).notna().any():
        axes.axvline(floor.mean(), **style.RANDOM_POLICY)
    axes.update_datalim([(0, 0)])
    axes.autoscale()
    axes.set(xlabel="mean value on the trained task", ylabel="mean value on other goals")


def _label_ranks(axes: Axes, ranks: list, points: np.ndarray, extent: list[float]) -> None:
    """Put each label on the clearest side of its point. Close points share one, such as "2–50"."""
    scaled = points / np.maximum(np.abs(extent), 1e-9)
    runs: list[list[int]] = []
    for index, point in enumerate(scaled):
        if runs and np.linalg.norm(point - scaled[index - 1]) <= 0.065:
            runs[-1].append(index)
        else:
            runs.append([index])
    taken = [*np.linspace(scaled[:-1], scaled[1:], 6).reshape(-1, 2), *scaled]
    for run in runs:
        text = "–".join(str(ranks[index]) for index in sorted({run[0], run[-1]}))
        middle = run[len(run) // 2]
        # Directly above, below and beside a point are its error bars.
        sides = np.array([(-1, 1), (1, -1), (-1, -1), (1, 1)])
        spots = scaled[middle] + sides * (0.025 + 0.013 * len(text), 0.05)
        room = np.linalg.norm(spots[:, None] - taken, axis=-1).min(1).clip(max=0.06)
        best = np.argmax(room * (spots[:, 0] < 0.98))
        taken.append(spots[best])
        side = sides[best]
        ha, va = "left" if side[0] > 0 else "right", "bottom" if side[1] > 0 else "top"
        axes.annotate(
            text, points[middle], 3 * side, textcoords="offset points", ha=ha, va=va, size=8
        )


def panels_of(results: Results) -> dict[str, panels.Panel]:
    return {
        "values": Panel(values, ("loss",), {"x": "rank", "y": "value"}),
        "curves": Panel(curves, ("loss",)),
        "ve-minus-mle": Panel(differences, ("loss", "rank", "basis_size")),
        "other-goals": Panel(other_goals, ("loss", "rank")),
        "importances": Panel(coordinates.importances, ("loss",)),
        "errors": Panel(coordinates.errors, ("loss",)),
    }
