"""Panels on a user's own axes, their reference lines, and where their bands end."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from scipy import stats

from vemodels import InputError
from vemodels.experiments import Results, plot_curves, plot_panel, plot_values, sweep
from vemodels.experiments.figures import panels, ranges, style
from vemodels.experiments.figures.coordinates import own_coordinates

ROOT = Path(__file__).parents[3]
RELEASED = ROOT / "tests/stored/sweep-v1"


def stored(name):
    return Results.load(ROOT / "docs/results" / name)


def blank():
    return Figure().add_subplot()


def heights(axes):
    return {line.get_label(): np.asarray(line.get_ydata(), float) for line in axes.lines}


def ends(axes, label):
    (band,) = [each for each in axes.collections if each.get_gid() == label]
    corners = band.get_paths()[0].vertices[:, 1]
    return corners.min(), corners.max()


def curves(env, returns):
    rows = [
        {"env": env, "loss": "mle", "seed": seed, "discount": 0.99} for seed in range(len(returns))
    ]
    details = [{"steps": [1, 2], "returns": [each, each]} for each in returns]
    return Results("learn", rows, details, {"env": [env], "seed": [*range(len(returns))]}, {})


def test_released_rows_get_both_references_and_a_band_within_the_tasks_values():
    results, (solved,) = Results.load(RELEASED), sweep("solve", env="four-rooms").rows
    axes = blank()
    assert plot_values(results, axes) is axes
    drawn = heights(axes)
    assert drawn["random policy"] == pytest.approx(solved["uniform_mean_value"])
    assert drawn["empirical model"] == pytest.approx(results.table["empirical_value"].mean())
    # The summary has 72 ± 49.
    values = results.table.query("loss == 've'")["value"]
    low, high = stats.t.interval(0.95, 1, values.mean(), stats.sem(values))
    assert high > 100
    assert ends(axes, "VE") == pytest.approx((low, solved["optimal_mean_value"]))


@pytest.mark.parametrize(
    ("env", "returns", "expected"),
    [
        ("gym:CartPole-v1", [100, 500], (0, 500)),
        ("gym:CartPole-v1,max_episode_steps=600", [100, 500], (0, 600)),
        ("gym:Acrobot-v1,distractors=2", [-90, -500], (-500, 0)),
        ("gym:CartPole-v1,sutton_barto_reward=True", [0, -1], (-6.853, 5.853)),
    ],
)
def test_a_band_of_returns_ends_where_the_task_does(env, returns, expected):
    axes = plot_curves(curves(env, returns), blank())
    assert ends(axes, "MLE") == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("env", ["mine.py:Task", "mine:Task", "gym:mine:Task-v0"])
def test_drawing_never_runs_the_code_that_rows_name(cli, env):
    Path("mine.py").write_text("open('ran', 'w').close()")
    assert ends(plot_curves(curves(env, [0, 1]), blank()), "MLE")[1] > 6
    assert not Path("ran").exists()


def test_a_tables_range_is_that_of_its_worst_and_best_policy(cli):
    Path("two.MDP").write_text(
        "discount: 0.5 states: 1 actions: 2 T: * identity R: 0 : * : * -1 R: 1 : * : * 3"
    )
    rows = pd.DataFrame([{"env": "two.MDP", "discount": 0.5, "value": 1.0}])
    assert ranges.possible(rows, "start value") == pytest.approx((-2, 6))
    assert ranges.possible(rows, "return", 10) == pytest.approx((-10, 30))
    assert ranges.possible(rows, "discounted return", 2) == pytest.approx((-1.5, 4.5))
    assert ranges.possible(rows.assign(value=7), "start value") == ranges.UNBOUNDED


def test_looks_restyle_a_line_with_its_band_and_leave_earlier_drawing_alone():
    results, axes = stored("losses-tabular"), blank()
    plot_values(results, axes, env="catch", loss="ve")
    looks = {"VE": {"color": "red", "label": "ours"}, "MLE": {"visible": False}}
    plot_values(results, axes, env="four-rooms", loss=["mle", "ve"], looks=looks)
    first, second = [each for each in axes.collections if each.get_gid() == "VE"]
    assert [to_hex(band.get_facecolor()[0]) for band in (first, second)] == ["#0072b2", "#ff0000"]
    legend = dict(zip(*axes.get_legend_handles_labels()[::-1], strict=True))
    assert (legend["ours"].get_color(), "MLE" in legend) == ("red", False)
    assert not any(each.get_visible() for each in axes.collections if each.get_gid() == "MLE")
    own = results.table.query("env == 'four-rooms' and loss == 've'")
    assert heights(axes)["ours"] == pytest.approx(own.groupby("rank")["value"].mean().to_numpy())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("folder", "name", "given", "series"),
    [
        ("catch-polytope", "values", {"x": "basis_size", "y": "start_value", "rank": 10}, "VE"),
        ("catch-polytope", "ve-minus-mle", {}, None),
        ("losses-other-goals", "other-goals", {}, "VE"),
        ("losses-neural", "importances", {}, None),
        ("losses-neural", "errors", {}, "MLE"),
        ("ppo-trial", "curves", {"y": "discrepancy_loss"}, "RNN + GVD"),
        ("compare-t-maze", "values", {"loss": "ve"}, "no memory"),
        ("compare-t-maze", "discrepancy-vs-return", {}, "VE"),
        ("memory-eight-tasks", "values", {"env": "tiger", "memory_states": 2}, "no memory"),
        ("memory-machines", "machine", {"env": "t-maze"}, None),
    ],
)
def test_each_panel_draws_on_the_axes_that_it_is_given(folder, name, given, series):
    looks = {series: {"color": "red", "label": "mine"}} if series else {}
    axes = plot_panel(stored(folder), name, blank(), looks=looks, **given)
    assert axes.has_data()
    assert ("mine" in axes.get_legend_handles_labels()[1]) == bool(series)


@pytest.mark.parametrize(
    ("name", "given", "message"),
    [
        ("values", {}, "differ in env.*as in env='catch'"),
        ("values", {"env": "cach"}, "Did you mean 'catch'"),
        ("values", {"task": "catch"}, "Unknown setting"),
        ("values", {"env": "catch", "y": "valu"}, "Did you mean 'value'"),
        ("values", {"env": "catch", "looks": {"ve": {}}}, "Choose from MLE, VE"),
        ("curves", {"env": "catch", "rank": 2}, "only the planner dqn"),
        ("curves", {"y": "value"}, "no choice of y"),
        ("machine", {}, "Choose from values"),
    ],
)
def test_what_one_panel_cannot_show_is_refused(name, given, message):
    with pytest.raises(InputError, match=message):
        plot_panel(stored("losses-tabular"), name, blank(), **given)


@pytest.mark.slow
def test_titles_can_be_left_off_but_for_those_that_tell_panels_apart(cli):
    one = curves("gym:CartPole-v1", [1, 2])
    rows = [row | {"rank": rank} for rank in (2, 4) for row in one.rows]
    two = replace(one, rows=rows, details=one.details * 2, settings=one.settings | {"rank": [2, 4]})

    def titles(results, **choice):
        (figure,) = results.figures(**choice).values()
        return [figure.get_suptitle(), *(axes.get_title() for axes in figure.axes)]

    assert all(titles(one))
    assert titles(one, titles=False) == ["", ""]
    assert titles(two, titles=False) == ["", "rank 2", "rank 4"]
    shutil.copytree(RELEASED, "old")
    assert cli("plot old --no-titles").status == 0
    Results.load("old").plot("bare", titles=False)
    assert Path("old/value-vs-rank.png").read_bytes() == Path("bare/value-vs-rank.png").read_bytes()


@pytest.mark.parametrize(
    ("row", "names"),
    [
        (
            {"env": "gym:Pendulum-v1,distractors=2"},
            ["angle cosine", "angle sine", "angular velocity"],
        ),
        ({"env": "reactor,distractors=3"}, ["0", "1"]),
        ({"env": "gym:Pendulum-v1,distractors=2,mixed=True"}, None),
        ({"env": "gym:Pendulum-v1,distractors=3", "hide": (0,)}, None),
        ({"env": "gym:Pendulum-v1", "memory": "last-action"}, None),
        ({"env": "mine.py:Task,distractors=2"}, None),
    ],
)
def test_coordinates_are_named_only_where_the_row_shows_which_they_are(row, names):
    assert own_coordinates(row, 5) == names


def test_a_training_curve_says_how_many_episodes_are_behind_a_point():
    assert panels.about_episodes(1000, 200, [7, 9, 30]).endswith("typically 9 episodes.")
    assert panels.about_episodes(1000, 200).endswith("about 5 episodes or more.")
    assert panels.about_episodes(1000, 2000).endswith("1,000 steps, and averages their episodes.")


@pytest.mark.slow
def test_no_two_rank_labels_overlap():
    figure = stored("losses-other-goals").figures()["other-goals"]
    figure.draw_without_rendering()
    boxes = [text.get_window_extent() for axes in figure.axes for text in axes.texts]
    assert {box.count_overlaps(boxes) for box in boxes} == {1}


def test_a_figure_is_laid_out_and_then_drawn_once_for_each_file(tmp_path):
    figure, (axes,) = style.panels(1)
    before, drawn = axes.get_position().bounds, []
    figure.canvas.mpl_connect("draw_event", drawn.append)
    assert len(style.save(figure, tmp_path, "empty")) == len(drawn) == 2
    assert axes.get_position().bounds != before
