"""The figures of `run`: values, DQN's learning curves, what a model kept, and other goals."""

from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from vemodels.experiments.commands.run import policies, predictors
from vemodels.experiments.commands.run.summary import either_beats_random
from vemodels.experiments.results import panels, ranges, style
from vemodels.experiments.results.folder import Results
from vemodels.experiments.results.panels import Panel
from vemodels.experiments.results.ranges import UNBOUNDED, Range, Score
from vemodels.experiments.results.statistics import about_seeds, groups, paired_difference

_SIZE_LABELS = {
    "polytope": "value functions",
    "kmeans": "clusters",
    "improvement": "value functions",
    "networks": "network width",
}
_REFERENCES = {
    "true_model_value": style.TRUE_MODEL,
    "empirical_value": style.EMPIRICAL_MODEL,
    "fitted_q_value": {
        "color": style.COLOURS[5],
        "linestyle": ":",
        "label": "fitted Q, with no model",
    },
    "uniform_value": style.RANDOM_POLICY,
}
_Grids = list[tuple[dict, pd.DataFrame]]
_MOST_COLUMNS = 3
_FLOOR = 1e-4  # Of the logarithmic axes.
_SCORE_LABELS = {"return": "episode return", "start value": "value from the start"}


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
        figures["what-was-kept"] = _coordinates(results)
    if "other_goals_value" in table:
        figures["other-goals"] = _other_goals_by_loss(results)
    if predictors.errors_of(table):
        figures["error-vs-return"] = predictors.draw(results)
    if len(policies.counts(table).dropna().unique()) > 1:
        figures["rank-and-policies"] = policies.draw(results)
    return figures


def values(axes: Axes, results: Results, rows: pd.DataFrame, x: str, y: str = "value") -> None:
    places, (label, within) = panels.positions(axes, rows[x].dropna()), _scale_of(rows, y)
    looks = panels.loss_looks(results)
    series = [(own, looks[key["loss"]]) for key, own in groups(rows, ["loss"])]
    panels.each_series(axes, series, x, y, places, within)
    if y == "value":
        rows = _with_random_policy(rows)
        for column, look in _REFERENCES.items():
            panels.reference(axes, rows, x, column, places, within, **look)
    axes.set(xlabel=_x_label(rows, x), ylabel=label)


def differences(axes: Axes, results: Results, rows: pd.DataFrame) -> None:
    panels.require({"ve", "mle"} <= set(rows["loss"]), "pairs of ve and mle")
    panels.require("basis_size" in rows, "basis sizes")
    rows = _with_random_policy(rows).dropna(axis=1, how="all")
    ranks, sizes = style.in_order(rows["rank"]), style.in_order(rows["basis_size"])
    means, is_clear = np.full((len(sizes), len(ranks)), np.nan), {}
    for at, cell in groups(rows, ["basis_size", "rank"]):
        place = sizes.index(at["basis_size"]), ranks.index(at["rank"])
        difference = paired_difference(cell, "loss", "ve", "mle")
        means[place] = difference.mean
        is_clear[place] = difference.sign and either_beats_random(cell, "ve", "mle")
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
    return f"{style.describe(fixed)}\n{about_seeds(table, what)}".strip()


def _learning_curves(results: Results) -> Figure:
    table = panels.with_detail(results, results.table, "returns")
    by = results.varying(beyond=("loss",)) or ["rank"]
    slices, title = list(groups(table, by)), f"Double DQN: {about_seeds(table)}"
    columns = 4 if len(slices) > 9 else 3
    return panels.arrange(results, curves, slices, title, columns=columns, sharey="env" not in by)


def curves(axes: Axes, results: Results, rows: pd.DataFrame) -> None:
    rows = panels.with_detail(results, rows, "returns")
    panels.require(len(rows), "learning curves, which only the planner dqn gives")
    label, within = _scale_of(rows)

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


def _coordinates(results: Results) -> Figure:
    """Each coordinate's importance, above its prediction error under each loss."""
    table, by = results.table, results.varying(beyond=("loss",)) or ["rank"]
    slices = [each for each in groups(table, by) if _medians(results, each[1], "importances").size]
    shown, is_cut = slices[:_MOST_COLUMNS], len(slices) > _MOST_COLUMNS
    figure = Figure(figsize=(3.2 + 3.6 * len(shown), 5), layout="constrained")
    columns = figure.subplots(2, len(shown), squeeze=False, sharex="col", sharey="row").T
    for (above, below), (key, rows) in zip(columns, shown, strict=True):
        importances(above, results, rows)
        errors(below, results, rows)
        above.set(title=style.describe({"env": rows["env"].iloc[0]} | key), xlabel="")
    title = f"What each model kept: {about_seeds(table, 'medians')}"
    title += f" (the first {len(shown)} of {len(slices)})" * is_cut
    return style.finish(figure, title)


def importances(axes: Axes, results: Results, rows: pd.DataFrame) -> None:
    found = _medians(results, rows, "importances")
    panels.require(found.size, "importances, which the loss value-relevance learns")
    axes.bar(range(len(found)), found, color="#666666")
    _label_coordinates(axes, f"importance, from {_FLOOR:g} up")
    axes.set_ylim(0.7 * _FLOOR, 1.5)


def errors(axes: Axes, results: Results, rows: pd.DataFrame) -> None:
    panels.require(_medians(results, rows, "errors").size, "errors of a neural model")
    looks = panels.loss_looks(results)
    for number, (loss, look) in enumerate(looks.items()):
        if (found := _medians(results, rows[rows["loss"] == loss], "errors")).size:
            beside = 0.6 * ((number + 0.5) / len(looks) - 0.5)
            axes.plot(np.arange(len(found)) + beside, found, linestyle="", **look)
    _label_coordinates(axes, "error ÷ usual change")


def _label_coordinates(axes: Axes, label: str) -> None:
    axes.set(yscale="log", xlabel="coordinate", ylabel=label)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    panels.plain_log_labels(axes)


def _medians(results: Results, rows: pd.DataFrame, name: str) -> np.ndarray:
    found = [results.details[i][name] for i in panels.with_detail(results, rows, name).index]
    return np.maximum(np.median(found, 0), _FLOOR) if found else np.zeros(0)


def _other_goals_by_loss(results: Results) -> Figure:
    """A panel for each loss, where the others stay in view as faint lines."""
    table = results.table.dropna(subset="other_goals_value")
    slices = groups(table, results.varying(beyond=("loss", "rank")))
    losses = table["loss"].unique()
    figure, shown = style.grid(
        [({"loss": loss} | key, (rows, loss)) for key, rows in slices for loss in losses]
    )
    for axes, (rows, loss) in shown:
        other_goals(axes, results, rows, loss)
    return style.finish(figure, f"Each point is a rank: {about_seeds(table)}")


def other_goals(axes: Axes, results: Results, rows: pd.DataFrame, only: str | None = None) -> None:
    """Return on the task that a model was fitted under, against return on other goals."""
    panels.require("other_goals_value" in rows, "other goals. Run with --other-goals N")
    near = 0.07 * rows[["value", "other_goals_value"]].abs().max(axis=None)
    best = rows["other_goals_optimal"].mean()
    within = {"value": _scale_of(rows)[1], "other_goals_value": (0, best)}
    for loss, look in panels.loss_looks(results).items():
        by_rank = {at["rank"]: cell for at, cell in groups(rows[rows["loss"] == loss], ["rank"])}
        ranks = style.in_order(by_rank)
        (x, *x_ends), (y, *y_ends) = (
            panels.bounds([by_rank[rank][column] for rank in ranks], within[column])
            for column in within
        )
        if only not in (None, loss):
            axes.plot(x, y, color="#CCCCCC", linewidth=0.8, zorder=1)
        elif ranks:
            bars = {"color": look["color"], "elinewidth": 0.6, "fmt": "none", "gid": look["label"]}
            axes.errorbar(x, y, np.abs(y_ends - y), np.abs(x_ends - x), **bars)
            look["label"] = None if only else look["label"]  # Its panel's title names it.
            axes.plot(x, y, **look)
            for text, place in _rank_labels(ranks, x, y, near).items():
                axes.annotate(text, place, (-5, 4), textcoords="offset points", ha="right", size=8)
    axes.axvline(rows["true_model_value"].mean(), **style.TRUE_MODEL)
    axes.axhline(best, **style.REFERENCE_LINE, gid=style.TRUE_MODEL["label"])
    if (floor := _with_random_policy(rows)["uniform_value"]).notna().any():
        axes.axvline(floor.mean(), **style.RANDOM_POLICY)
    axes.update_datalim([(0, 0)])
    axes.autoscale()
    axes.set(xlabel="mean value on the trained task", ylabel="mean value on other goals")


def _rank_labels(
    ranks: list, x: np.ndarray, y: np.ndarray, near: float
) -> dict[str, tuple[float, float]]:
    """Points within `near` of each other share a label, such as "2–50"."""
    runs: list[list[int]] = []
    for index in range(len(ranks)):
        if runs and np.hypot(x[index] - x[runs[-1][0]], y[index] - y[runs[-1][0]]) <= near:
            runs[-1].append(index)
        else:
            runs.append([index])
    return {
        "–".join(dict.fromkeys(map(str, (ranks[run[0]], ranks[run[-1]])))): (x[run[0]], y[run[0]])
        for run in runs
    }


def _scale_of(rows: pd.DataFrame, column: str = "value") -> tuple[str, Range]:
    """What a column measures, which depends on the task, and the range that it lies in."""
    score: Score
    if column not in ("value", "start_value", "discounted_value"):
        return column.replace("_", " "), UNBOUNDED
    if _has_vectors(rows):
        score = "return" if column == "value" else "discounted return"
    elif _has(rows, "true_model_value"):
        score = "mean value" if column == "value" else "start value"
    else:
        score = "discounted return"
    return _SCORE_LABELS.get(score, score), ranges.possible(rows, score)


def _with_random_policy(rows: pd.DataFrame) -> pd.DataFrame:
    if "uniform_value" in rows or _has_vectors(rows):
        return rows
    return rows.assign(uniform_value=ranges.uniform_value(rows))


def _has_vectors(rows: pd.DataFrame) -> bool:
    """Rows from before version 0.3 name no model."""
    return _has(rows, "model") or _has(rows, "model_width")


def _has(rows: pd.DataFrame, column: str) -> bool:
    return column in rows and rows[column].notna().any()


PANELS = {
    "values": Panel(values, ("loss",), {"x": "rank", "y": "value"}),
    "curves": Panel(curves, ("loss",)),
    "ve-minus-mle": Panel(differences, ("loss", "rank", "basis_size")),
    "other-goals": Panel(other_goals, ("loss", "rank")),
    "importances": Panel(importances, ("loss",)),
    "errors": Panel(errors, ("loss",)),
}
