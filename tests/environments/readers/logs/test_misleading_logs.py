"""Logs that are easy to misread. Each is read rightly, or gets a hint that names the option."""

import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

from vemodels import InputError, LowRankModel, MLELoss, VemodelsWarning, load, save
from vemodels.environments import read_log, write_log
from vemodels.environments.readers.logs.reader import open_log
from vemodels.planners import improve, value_iteration

pytestmark = pytest.mark.filterwarnings("ignore::vemodels.errors.VemodelsWarning")


@pytest.fixture
def chain():
    """60 episodes of five steps. The last step pays 10 for action 1."""
    time, actions = np.arange(300) % 5, np.random.default_rng(0).integers(2, size=300)
    steps = {"state": time, "action": actions, "reward": 10 * actions * (time == 4)}
    return pd.DataFrame(steps | {"terminated": time == 4})


@pytest.fixture
def matching():
    """100 episodes of three steps, which pay if the action equals the random state."""
    states, actions = np.random.default_rng(0).integers(2, size=(2, 300))
    steps = {"episode": np.arange(300) // 3, "state": states, "action": actions}
    return pd.DataFrame(
        steps | {"reward": 1 * (states == actions), "terminated": np.arange(300) % 3 == 2}
    )


def hints(frame, **options):
    log = open_log(frame, **options)
    return " ".join([*log.data._doubts.in_words(), *log.notes])


def same_steps(one, other):
    def steps(data):
        states, actions = map(np.array, data.labels)
        going = np.where(data.terminated, "", states[data.next_states])
        return np.stack([states[data.states], actions[data.actions], data.rewards, going])

    return np.array_equal(steps(one), steps(other))


def test_a_clean_log_gets_no_hint(chain):
    assert not hints(chain)
    assert not hints(chain.assign(state=chain.state + 0.5, obs_1=1.5), states="vectors")


@pytest.mark.parametrize(("name", "flips"), [("terminateds", 0), ("not_done", 1), ("continues", 1)])
def test_other_libraries_names_for_termination(chain, name, flips):
    renamed = chain.assign(**{name: chain.terminated ^ bool(flips)}).drop(columns="terminated")
    assert same_steps(read_log(renamed), read_log(chain))


def test_flags_that_were_left_out_are_named(chain, tmp_path):
    chain.assign(note="x", alive=1 - chain.terminated).drop(columns="terminated").to_csv(
        tmp_path / "log"
    )
    assert "--columns continues=alive" in hints(tmp_path / "log")
    assert same_steps(read_log(tmp_path / "log", columns={"continues": "alive"}), read_log(chain))


def test_one_step_makes_each_row_an_episode(chain):
    data = read_log(chain.drop(columns="terminated"), one_step=True, discount=1)
    assert (len(data), data.terminated.all()) == (300, True)
    assert improve(data).logged_value == pytest.approx(chain.reward.mean())


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["labels", "vectors"])
def test_an_episode_length_lets_the_policy_count_its_steps(matching, kind, tmp_path):
    """The last step pays for a mismatch instead, which only a count of steps reveals."""
    assert "--episode-length 3" in hints(matching, states=kind)
    frame = matching.assign(reward=matching.reward ^ matching.terminated)
    frame = pd.concat([frame.drop(columns=["episode", "terminated"])] * 3)
    write_log(read_log(frame, episode_length=3, states=kind), tmp_path / "log.parquet")
    data = read_log(frame, episode_length=3, discount=1, states=kind, as_written=True)
    assert read_log(tmp_path / "log.parquet").spaces == data.spaces
    found = improve(data, min_visits=5)
    assert found.chosen.held_out_value == pytest.approx(3, abs=0.02)
    save(found.agent, tmp_path / "policy")
    player = load(tmp_path / "policy").player()
    assert [player(1), player({"state": 0}), player([1])] == [1, 0, 0]
    with pytest.raises(InputError, match="reset"):
        player(1)
    player.reset()
    assert player(1) == 1


@pytest.mark.parametrize("lagged", ["reward", "action reward"])
def test_rows_that_hold_what_led_to_their_state(matching, lagged):
    ends = matching[matching.terminated].assign(state=0, action=0)
    late = pd.concat([matching.assign(terminated=False), ends]).sort_index(kind="stable")
    for name in lagged.split():
        late[name] = late.groupby("episode")[name].shift(fill_value=0).to_numpy()
    assert f"--lagged {lagged}." in hints(late)
    assert same_steps(read_log(late, lagged=lagged), read_log(matching))


def test_a_curved_task_whose_lags_fit_worse_needs_no_flexible_fit(monkeypatch):
    monkeypatch.delattr("vemodels.environments.readers.logs.dependence._predicted")
    actions, states = np.random.default_rng(0).normal(size=1000), [0.0]
    for action in actions:
        states.append(np.sin(2 * states[-1]) + 0.5 * action)
    frame = pd.DataFrame({"obs_0": states[:-1], "action": actions, "reward": states[1:]})
    assert "--lagged" not in hints(frame)


@pytest.mark.parametrize("kind", ["labels", "vectors"])
def test_done_on_the_next_episodes_first_row(chain, kind):
    late = chain.assign(terminated=chain.terminated.shift(fill_value=False))
    assert "--lagged done" in hints(late, states=kind)
    assert same_steps(read_log(late, lagged="done"), read_log(chain)[:299])


def test_a_late_flag_of_continuation_is_named(chain):
    continues = ~chain.terminated.shift(fill_value=False)
    late = chain.drop(columns="terminated").assign(not_done=continues)
    assert "The rows that not_done marks" in hints(late)
    assert same_steps(read_log(late, lagged="done"), read_log(chain)[:299])


@pytest.mark.parametrize(
    ("role", "at_goal"), [("terminated", True), ("done", True), ("continues", False)]
)
def test_the_advice_for_a_flag_that_stays_at_a_goal_leaves_that_flag_out(role, at_goal):
    time = np.arange(200) % 100
    steps = {"state": time, "action": time % 2, "reward": 1, "truncated": time == 99}
    frame = pd.DataFrame(steps | {role: (time >= 30) == at_goal})
    assert f"The column {role} stays {str(at_goal).lower()}" in hints(frame)
    assert f"--columns {role}=." in hints(frame)
    assert not read_log(frame, columns={role: None}).terminated.any()


def test_gaps_in_the_steps_are_reported(chain):
    chain = chain.assign(episode=np.arange(300) // 5)
    days = chain.assign(step=chain.state + 2 * (chain.state > 2))
    assert "has 60 gaps" in hints(days)
    assert same_steps(read_log(days, columns={"step": None}), read_log(chain))
    dates = pd.Timestamp("2024-01-01") + pd.to_timedelta(chain.state + 60 * (chain.state > 3), "D")
    with pytest.warns(VemodelsWarning, match="each of the 60 is taken as one step"):
        read_log(chain.assign(step=dates))


def test_next_states_that_equal_their_states(chain):
    assert "Every next state equals its state" in hints(chain.assign(next_state=chain.state))


def test_the_d4rl_files_that_hide_their_episodes(tmp_path):
    def hints_of(terminals, **more):
        steps = {"observations": np.random.default_rng(0).random((200, 2)), "terminals": terminals}
        np.savez(
            tmp_path / "log.npz", actions=np.arange(200) % 2, rewards=terminals, **steps, **more
        )
        return hints(tmp_path / "log.npz")

    time = np.arange(200) % 100
    assert "terminals stays true" in hints_of(time >= 30, timeouts=time == 99)
    assert "no timeouts" in hints_of(np.arange(200) == 20)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"discount": 1}, "--episode-length"),
        ({"episode_length": 0}, "episode_length must be"),
        ({"lagged": "rewards"}, "Did you mean 'reward'"),
        ({"one_step": True, "episode_length": 2}, "cannot be combined with"),
        ({"actions": "continuous"}, "a table cannot hold"),
        ({"columns": {"propensity": "reward", "reward": "reward"}}, "must be a probability"),
    ],
)
def test_bad_options_are_named(chain, options, cause):
    with pytest.raises(InputError, match=cause):
        read_log(chain, **options)


def test_propensities_are_kept_and_an_odd_column_of_that_name_is_not(chain, tmp_path):
    write_log(read_log(chain.assign(pscore=0.25))[:10], tmp_path / "log.csv")
    assert read_log(tmp_path / "log.csv").propensities.tolist() == [0.25] * 10
    assert read_log(chain.assign(propensity="high")).propensities is None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("levels", "other"),
    [
        (lambda x: x, ["east", "west"]),
        (lambda x: np.round(2000 * x).astype(int), [20, 30]),
        (lambda x: 1.7e9 + 60 * x, [0.5, 1.5]),
    ],
    ids=["categories", "whole numbers", "a Unix time"],
)
def test_measurements_make_a_vector_and_the_player_reads_rows_by_name(levels, other):
    rng = np.random.default_rng(0)
    x, doses = rng.random(1500), rng.choice([0, 2.5], 1500)
    frame = pd.DataFrame({"level": levels(x), "other": rng.choice(other, 1500), "action": doses})
    frame["reward"] = (doses > 0) == (x > 0.5)
    data = read_log(frame, columns={"state": "level,other"}, one_step=True, actions="discrete")
    found = improve(data, min_visits=5)
    assert found.chosen.held_out_value > 0.98
    player, rows = found.agent.player(), frame[np.abs(np.abs(x - 0.5) - 0.25) < 0.2][:8]
    for row, best in zip(rows.iloc, 2.5 * (x[rows.index] > 0.5), strict=True):
        forms = row[::-1], row.to_dict(), [row.level, row.other], row.to_frame().T
        assert list(map(player, forms)) == [best] * 4
    with pytest.raises(InputError, match="has no other"):
        player({"level": 1})


def test_a_plan_for_labels_takes_a_row_in_any_form_and_gives_pairs(tmp_path):
    rows = [(x, y, a, 1 - a, a == x) for x in (0, 1) for y in (0, 1) for a in (0, 1)]
    frame = pd.DataFrame(rows, columns=["x", "y", "action_0", "action_1", "reward"])
    data = read_log(frame, columns={"state": "x,y"}, one_step=True)
    save(LowRankModel("full").fit(data, MLELoss()), tmp_path / "model")
    player = value_iteration(load(tmp_path / "model")).agent.player()
    forms = (
        (1, 0),
        [1, 0],
        np.array([1, 0]),
        {"y": 0, "x": 1},
        pd.Series({"y": 0, "x": 1, "z": 0.5}),
    )
    assert set(map(player, forms)) == {(1, 0)}


@pytest.mark.slow
def test_numbered_columns_are_read_by_name_too():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(600, 2)), columns=["obs_0", "obs_1"])
    frame["action"] = rng.integers(2, size=600)
    frame["reward"] = frame.action == (frame.obs_0 > 0)
    player = improve(read_log(frame, one_step=True), min_visits=5).agent.player()
    assert player(pd.Series({"reward": 0, "obs_1": -1, "next_obs_0": -1, "obs_0": 1})) == 1


def test_arrow_types_and_layouts(tmp_path):
    states = np.arange(12.0).reshape(6, 2) / 4
    episodes = pa.array([uuid.UUID(int=n // 3).bytes for n in range(6)], pa.binary(16))
    episodes = episodes.cast(pa.uuid()) if hasattr(pa, "uuid") else episodes
    rest = {
        "action": [0, 1] * 3,
        "reward": range(6),
        "terminated": [0, 0, 1] * 2,
        "episode": episodes,
    }
    tensor = pa.table({"obs": pa.FixedShapeTensorArray.from_numpy_ndarray(states), **rest})
    struct = pa.table({"obs": pa.StructArray.from_arrays(list(states.T), ["x", "speed"]), **rest})
    pq.write_table(tensor, tmp_path / "tensor")
    pq.write_table(struct, tmp_path / "struct")
    pyarrow.feather.write_feather(struct, tmp_path / "feather")
    by_number = struct.set_column(4, "episode", [[2] * 3 + [3] * 3])
    pq.write_to_dataset(by_number, tmp_path / "folder", partition_cols=["episode"])
    for name in "tensor", "struct", "feather", "folder":
        data = read_log(tmp_path / name)
        assert np.array_equal(data.states, states), name
        assert data.episodes.tolist() == [0, 0, 0, 1, 1, 1]
