"""What a log's columns and rows mean, whatever file they came in."""

import io
import warnings

import numpy as np
import pandas as pd
import pytest

from vemodels.environments import FourRooms, collect, read_log, write_log
from vemodels.errors import InputError, VemodelsWarning
from vemodels.planners import value_iteration

HEADER = "state,action,reward,next_state"
pytestmark = pytest.mark.filterwarnings("ignore::vemodels.errors.VemodelsWarning")


@pytest.fixture(params=["csv", "frame"])
def read(request, tmp_path):
    def from_text(text, **options):
        (tmp_path / "log.csv").write_text(text)
        log = tmp_path / "log.csv" if request.param == "csv" else pd.read_csv(io.StringIO(text))
        return read_log(log, discount=0.9, **options)

    return from_text


def values(data):
    found = map(pytest.approx, value_iteration(data.empirical).values)
    return dict(zip(data.labels.states, found, strict=True))


def steps(data):
    states, actions = map(np.array, data.labels)
    columns = states[data.states], actions[data.actions], data.rewards, states[data.next_states]
    return list(zip(*columns, data.terminated, data.episodes, strict=True))


@pytest.mark.parametrize(
    "name",
    [
        "terminated",
        "Terminal",
        "terminals",
        "terminations",
        "is_terminal",
        "is_terminated",
        "is_done",
        "done",
        "dones",
    ],
)
def test_each_name_for_termination_ends_the_return(read, name):
    assert values(read(f"{HEADER},{name}\na,go,1,a,1")) == {"a": 1}


@pytest.mark.parametrize(
    "header",
    [
        "s,a,r,sp",
        "S,A,R,S'",
        "s,a,r,s2",
        "obs,act,rew,next_obs",
        "States,Actions,Rewards,new_state",
    ],
)
def test_usual_names(read, header):
    assert values(read(f"{header}\nx,go,1,y\ny,go,0,y")) == {"x": 1, "y": 0}


@pytest.mark.parametrize("name", ["truncated", "truncations", "timeout", "timeouts"])
def test_done_is_not_termination_where_the_row_is_truncated(read, name):
    data = read(f"{HEADER},done,{name}\na,go,1,a,1,1\nb,go,1,b,1,0")
    assert values(data) == {"a": 10, "b": 1}
    assert data.truncated.tolist() == [True, False]


def test_ends_says_what_a_log_does_not(read):
    def ends(name, cells, **options):
        data = read(f"{HEADER},{name}" + "".join(f"\na,go,1,a,{c}" for c in cells), **options)
        return "".join(np.select([data.terminated, data.truncated], ["T", "c"], "."))

    assert ends("done", "01001") == ends("episode", "11222", ends="terminated") == ".T..T"
    assert ends("episode", "11222") == ".c..c"
    assert ends("done", "01001", ends="time-limit") == ".T..c"
    assert ends("episode", "11222", ends="time-limit") == ".T..c"


def test_a_standard_name_wins_and_two_others_are_an_error(read):
    text = f"{HEADER},obs,r,terminated,terminals\na,go,1,a,x,5,0,1"
    assert values(read(text)) == {"a": 10}
    with pytest.raises(InputError, match="both obs and s could be the state"):
        read("obs,s,a,r,done\nx,y,go,1,1")
    assert values(read("state,obs,next_obs,a,r,done\nx,p,q,go,1,0\ny,q,p,go,2,1")) == {
        "x": 2.8,
        "y": 2,
    }


@pytest.mark.parametrize("extra", [("t", "noon"), ("episode", ""), ("t,step", "1,2")])
def test_an_odd_extra_column_does_not_stop_a_standard_log(read, extra):
    with pytest.warns(VemodelsWarning, match="left out|Neither"):
        assert values(read(f"{HEADER},{extra[0]}\na,go,1,a,{extra[1]}")) == {"a": 10}


def test_next_states_come_from_the_next_row(read):
    assert values(read("s,a,r,terminated\na,go,1,0\nb,go,2,1")) == {"a": 2.8, "b": 2}
    with pytest.warns(VemodelsWarning, match="2 of 5 rows"):
        data = read("episode,s,a,r\n1,a,go,1\n1,b,go,2\n2,b,go,3\n2,c,go,4\n2,d,stay,5")
    assert steps(data) == [
        ("a", "go", 1, "b", 0, 0),
        ("b", "go", 3, "c", 0, 1),
        ("c", "go", 4, "d", 0, 1),
    ]
    assert data.truncated.tolist() == [True, False, True]


def test_no_transition_spans_missing_steps_or_a_restart(read):
    data = read("t,s,a,r\n0,a,go,1\n1,b,go,1\n2,c,go,1\n7,d,go,1\n8,e,go,1\n0,f,go,1\n1,g,go,1")
    assert [step[0] + step[3] for step in steps(data)] == ["ab", "bc", "de", "fg"]


def test_steps_may_be_dates_that_leave_no_doubt(read):
    text = "day,s,a,r\n{},b,go,2\n{},a,go,1"
    data = read(text.format("2024-02-01", "2024-01-02"), columns={"step": "day"})
    assert steps(data) == [("a", "go", 1, "b", 0, 0)]
    with pytest.raises(InputError, match="neither a number nor a date"):
        read(text.format("01/02/2024", "02/01/2024"), columns={"step": "day"})


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("has_next", [True, False])
def test_shuffled_rows_with_episode_and_step_give_the_ordered_log(read, seed, has_next):
    data = collect(FourRooms(), 300, seed=seed)
    frame = pd.DataFrame({"s": data.states, "a": data.actions, "r": np.arange(300.0)})
    frame = frame.assign(episode=np.arange(300) // 25, step=np.arange(300) % 25)
    frame = frame.assign(sp=data.next_states) if has_next else frame
    ordered = read(frame.to_csv())
    assert len(ordered) == (300 if has_next else 288)
    for mixed in frame.sample(frac=1, random_state=seed), frame.sort_values(["step", "s"]):
        again = read(mixed.to_csv())
        assert (steps(again), again.labels) == (steps(ordered), ordered.labels)


def test_a_next_state_may_be_empty_only_where_an_episode_ends(read):
    text = f"{HEADER},terminated,truncated\na,go,1,b,0,0\nb,go,2,,{{}}"
    assert values(read(text.format("1,0"))) == {"a": 2.8, "b": 2}
    assert len(read(text.format("0,1"))) == 1
    with pytest.raises(InputError, match=r"(line 3|row 1).*next_state is empty"):
        read(text.format("0,0"))
    vectors = read("obs_0,obs_1,a,r,next_obs_0,next_obs_1,done\n1,2,0,1,3,4,0\n3,4,1,1,,,1")
    assert vectors.next_states.tolist() == [[3, 4], [3, 4]]


def test_a_gap_that_made_pandas_write_floats_makes_no_new_states(read):
    text = f"{HEADER},terminated\n1,go,1,2.0,0\n2,go,1,1.0,0\n2,stop,0,,1"
    assert values(read(text)) == {"1": 10, "2": 10}


@pytest.mark.parametrize(("one", "other"), [("new", "NEW"), ("1", "1.0")])
def test_labels_that_differ_only_in_spelling_are_asked_about(tmp_path, one, other):
    (tmp_path / "log").write_text(f"{HEADER}\n{one},go,1,{one}\n{other},go,1,{other}\nx,go,1,x")
    with pytest.raises(InputError, match=f"{one} and {other}. Give --spellings merge"):
        read_log(tmp_path / "log")
    assert read_log(tmp_path / "log", spellings="keep").num_states == 3
    merged = read_log(tmp_path / "log", spellings="merge")
    assert merged.labels.states == (one, "x")
    assert value_iteration(merged.empirical).agent.player()(other) == "go"


def test_spellings_are_merged_in_categories_and_actions_too(read):
    text = "obs_0,obs_1,a,r,done\n0.5,north,Go,1,1\n1.5,North,go,1,1"
    data = read(text, states="vectors", spellings="merge")
    assert (data.states.tolist(), data.labels.actions) == ([[0.5, 1], [1.5, 1]], ("Go",))


def test_two_unicode_forms_are_one_label(read):
    data = read(f"{HEADER}\nus\u00e9,go,1,use\u0301")
    assert values(data) == {"usé": 10}
    assert value_iteration(data.empirical).agent.player()("use\u0301") == "go"


def test_measurements_that_seldom_recur_never_become_labels(read):
    def rows(header, cells):
        return f"{header},a,r,terminated" + "".join(
            f"\n{cells.format(n)},0,1,1" for n in range(150)
        )

    assert read(rows("s", "{}.5")).states.shape == (150, 1)
    assert read(rows("s", '"[{}.5, 1]"')).states.shape == (150, 2)
    with pytest.raises(InputError, match="150 categories, and the limit in a vector is 100"):
        read(rows("obs_0,obs_1", "{0}.5,c{0}"))
    with pytest.raises(InputError, match="state=s1 next_state=s2, or --columns state=s1,s2"):
        read(rows("s1,s2", "1,2"))


@pytest.mark.parametrize(
    ("names", "cells", "kind", "expected"),
    [
        ("x,y", "3,0", None, "(3, 0)"),
        ("x,y", "3.5,low", None, "(3.5, low)"),
        ("x,y", "3.5,0", None, [3.5, 0]),
        ("x,y", "3,0", "vectors", [3, 0]),
        ("x,y", "3.5,0", "labels", "(3.5, 0)"),
        ("obs_10,obs_2", "3,0", None, [0, 3]),
        ("s0,s1,s2", "1,2,3", None, [1, 2, 3]),
        ("obs", "0.5", "vectors", [0.5]),
        ("obs", '"[0.5, 2]"', None, "[0.5, 2]"),
        ("obs", '"[0.5, 2]"', "vectors", [0.5, 2]),
        ("obs", "[ 5.e-01 -2.e+00]", "vectors", [0.5, -2]),
    ],
)
def test_several_numbers_make_a_vector_or_one_label(read, names, cells, kind, expected):
    columns = {"state": names} if names == "x,y" else None
    data = read(f"{names},a,r,done\n{cells},0,1,1", columns=columns, states=kind)
    assert (data.labels.states[0] if data.num_states else data.states[0].tolist()) == expected


def test_a_cell_that_looks_like_a_vector_names_the_flag(read):
    with pytest.warns(VemodelsWarning, match="--states vectors"):
        read('s,a,r,terminated\n"[0.1, 2]",0,1,1')


def test_the_actions_beside_vectors(read):
    def actions(names, *cells):
        return read(f"obs_0,r,terminated,{names}" + "".join(f"\n0.5,1,1,{cell}" for cell in cells))

    numbered = actions("a", 2, 0)
    assert (numbered.actions.tolist(), numbered.num_actions) == ([2, 0], 3)
    for cells in ("right", "left"), ("1", "-1"):
        named = actions("a", *cells)
        assert (named.actions.tolist(), named.labels.actions) == ([1, 0], cells[::-1])
    assert actions("a_0,a_1", "0.5,2", "-1,3").bounds == ((-1, 0.5), (2, 3))
    with pytest.raises(InputError, match=r"line 3|row 1"):
        actions("a", 1, "", 0)


def test_a_clean_log_gets_no_note(read):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        read(f"episode,step,{HEADER},terminated,truncated\n0,0,a,go,1,a,0,1")


def test_true_and_false_serve_as_a_reward_and_as_a_coordinate(read):
    data = read("obs_0,obs_1,action,reward,done\n0.5,True,0,False,0\n0.25,False,1,True,1\n")
    assert data.states.tolist() == [[0.5, 1], [0.25, 0]]
    assert data.rewards.tolist() == [0, 1]


def test_coordinates_keep_their_names_unless_those_count_from_zero(read, tmp_path):
    text = "obs_0,obs_1,obs_2,action,reward,done\n0.5,1,2,0,1,1\n"
    assert read(text).coordinate_names is None
    data = read(text, columns={"state": ["obs_0", "obs_2"]})
    assert data.coordinate_names == ("obs_0", "obs_2")
    write_log(data, tmp_path / "log.parquet")
    part = read_log(tmp_path / "log.parquet", columns={"state": "state_1"})
    assert (part.coordinate_names, part.states.tolist()) == (("obs_2",), [[2]])


def test_a_frame_may_hold_bins_and_matrices_under_numbered_columns():
    frame = pd.DataFrame([[0.5, "go", 1, True], [1.5, "go", 2, True]])
    columns = {"state": 0, "action": 1, "reward": 2, "terminated": 3, "episode": None}
    frame[0] = pd.cut(frame[0], [0, 1, 2])
    assert read_log(frame, columns=columns).labels.states == ("(0, 1]", "(1, 2]")
    frame[0] = [np.eye(2) / 2, np.ones((2, 2))]
    assert read_log(frame, columns=columns).states.tolist() == [[0.5, 0, 0, 0.5], [1, 1, 1, 1]]


def test_continuous_actions_beside_labels_are_refused(read):
    with pytest.raises(InputError, match="--actions discrete"):
        read(HEADER + "".join(f"\na,{n}.5,1,a" for n in range(30)))


def test_a_column_that_only_has_a_roles_name_can_be_left_out(read):
    text = f"{HEADER},terminal\na,fly,1,a,T4\n"
    with pytest.raises(InputError, match="--columns terminated= alone"):
        read(text)
    assert values(read(text, columns={"terminated": ""})) == {"a": 10}
