"""The figure of how well each tabular model serves other goals."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from vemodels.experiments.commands.run.scales import scale_of, with_random_policy
from vemodels.experiments.commands.run.summary import about_true_mdp
from vemodels.experiments.results import panels, style
from vemodels.experiments.results.folder import Results
from vemodels.experiments.results.statistics import about_seeds, groups


def draw(results: Results) -> Figure:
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
