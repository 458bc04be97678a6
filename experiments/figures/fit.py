"""A neural model's rollouts, against the logged episodes whose actions they follow."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from vemodels.data.episodes import first_steps
from vemodels.data.transitions import Transitions, name_coordinates
from vemodels.errors import check_type, unknown
from vemodels.experiments.figures import style
from vemodels.experiments.figures.plots import Looks, restyled
from vemodels.models.neural.model import NeuralModel

_MOST_COORDINATES = 11
_MOST_EPISODES, _MOST_STEPS = 3, 50
_LOGGED: dict[str, Any] = {"alpha": 0.4, "linewidth": 3}
_PREDICTED: dict[str, Any] = {"linestyle": "--"}


def plot_rollouts(
    model: NeuralModel,
    data: Transitions,
    column: int | str,
    ax: Axes | None = None,
    *,
    looks: Looks | None = None,
) -> Axes:
    """Plot a log's three longest episodes beside a model's rollouts of the same actions.

    Args:
        model: a fitted neural model.
        data: the log. Use episodes that the model was not fitted to, for a fair picture.
        column: the number or name of the coordinate to plot, or "reward".
        ax: the axes to draw on, as in `plot_values`. They are returned.
        looks: line properties, as in `plot_values`.
    """
    check_type("model", model, NeuralModel, "a fitted NeuralModel")
    check_type("data", data, Transitions, "Transitions")
    model.spaces.check_same(data.spaces, "model")
    names = [*name_coordinates(data), "reward"]
    if column not in [*names, *range(len(names) - 1)]:
        raise unknown("column", column, names, also="give a coordinate's number")
    number = names.index(column) if isinstance(column, str) else column
    rollouts = _roll_out(model, data)
    ax = restyled(ax, lambda axes: _draw_rollouts(axes, rollouts, number), looks)
    ax.set_ylabel(names[number])
    return ax


def save_trajectories(model: NeuralModel, held_out: Transitions, beside: Path) -> list[Path]:
    size, names = model.spaces.observations, [*name_coordinates(held_out), "reward"]
    rollouts = _roll_out(model, held_out)
    shown = min(size, _MOST_COORDINATES)
    with style.plot_style():
        figure, panels = style.panels(shown + 1)
        for axes, column in zip(panels, [*range(shown), size], strict=True):
            _draw_rollouts(axes, rollouts, column)
            axes.set_title(names[column])
        part = f" (the first {shown} of {size} coordinates)" * (shown < size)
        style.finish(figure, f"Held-out episodes, one in each colour{part}")
        return style.save(style.complete(figure), beside.parent, f"{beside.stem}-trajectories")


def _roll_out(model: NeuralModel, data: Transitions) -> list[tuple[np.ndarray, np.ndarray]]:
    """The longest episodes as logged and as predicted, [T + 1, D + 1], with the reward last."""
    firsts = first_steps(data)
    lengths, rollouts = np.diff(firsts, append=len(data)), []
    for number in np.argsort(-lengths, kind="stable")[:_MOST_EPISODES]:
        episode = data[firsts[number] : firsts[number] + min(lengths[number], _MOST_STEPS)]
        start = np.append(episode.states[0], np.nan)
        rolled = model.rollout(episode.states[:1], episode.actions[:, None])
        logged = np.column_stack([episode.next_states, episode.rewards])
        predicted = np.column_stack([rolled.next_states[:, 0], rolled.rewards[:, 0]])
        rollouts.append((np.vstack([start, logged]), np.vstack([start, predicted])))
    return rollouts


def _draw_rollouts(axes: Axes, rollouts: list, column: int) -> None:
    for look, label, side in (_LOGGED, "logged", 0), (_PREDICTED, "predicted from the start", 1):
        for both, colour in zip(rollouts, style.COLOURS, strict=False):
            axes.plot(both[side][:, column], color=colour, gid=label, **look)
        axes.plot([], color="black", label=label, **look)
    axes.set_xlabel("steps")
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
