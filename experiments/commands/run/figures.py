"""The figures of `run`: which are drawn, and those of values and of DQN's learning curves."""

from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from vemodels.experiments.commands.run import goals, kept, policies, predictors
from vemodels.experiments.commands.run.scales import scale_of, with_random_policy
from vemodels.experiments.commands.run.summary import about_true_mdp, either_beats_random
from vemodels.experiments.results import panels, ranges, style
from vemodels.experiments.results.folder import Results
from vemodels.experiments.results.panels import Panel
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
    "fitted_q_value": {"color": style.COLOURS[5], "ls": ":", "label": "fitted Q, with no model"},
    "uniform_value": style.RANDOM_POLICY,
}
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
        figures["what-was-kept"] = kept.draw(results)
    if "other_goals_value" in table:
        figures["other-goals"] = goals.draw(results)
    if predictors.errors_of(table):
        figures["error-vs-return"] = predictors.draw(results)
    if len(policies.counts(table).dropna().unique()) > 1:
        figures["rank-and-policies"] = policies.draw(results)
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


PANELS = {
    "values": Panel(values, ("loss",), {"x": "rank", "y": "value"}),
    "curves": Panel(curves, ("loss",)),
    "ve-minus-mle": Panel(differences, ("loss", "rank", "basis_size")),
    "other-goals": Panel(goals.other_goals, ("loss", "rank")),
    "importances": Panel(kept.importances, ("loss",)),
    "errors": Panel(kept.errors, ("loss",)),
}
