"""Any text gives a valid task or an `InputError`, in little memory and within the time-out."""

import random
import re
import tracemalloc
from contextlib import suppress

import numpy as np
import pytest

from vemodels import InputError
from vemodels.environments import load, read_log, read_pomdp

POMDP = """discount: 0.9 values: reward states: a b actions: 2 observations: x y
start include: a b
T: 0 identity
T: 1 : * uniform
O: * 0.25 0.75 1 0
R: 1 : a : * : * -1.5
R: 0 : 1 : 1 : 0 -2
"""
SEEDS = {
    "pomdp": POMDP,
    "mdp": "discount: .5 states: 2 actions: 1 T: 0 0 1 1 0 R: 0 : 0 : 1 : * -3",
    "map": "#####\n#..G#\n#####",
    "lake.map": "SFF\nFHG",
    "ai.map,goal=0,0": "type octile\nheight 2\nwidth 3\nmap\n..@\nT..",
}
ODD = [*"*:-+#.\n\0é٣", "0", "1", "999999", "9" * 50, "1e999", "nan", "T", "R", "start", "uniform"]


def damaged(text, rng):
    pieces = re.findall(r"\w+|\W", text)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(pieces))
        pieces[at : at + rng.randint(0, 2)] = rng.choices(
            rng.choice([ODD, pieces]), k=rng.randint(0, 2)
        )
    return "".join(pieces)


@pytest.mark.slow
@pytest.mark.parametrize("suffix", SEEDS)
def test_damaged_text_is_read_or_refused(tmp_path, suffix):
    rng, name, read = random.Random(0), f"{tmp_path}/task.{suffix}", 0
    path = tmp_path / f"task.{suffix}".partition(",")[0]
    path.write_text(SEEDS[suffix])
    load(name)
    tracemalloc.start()
    for _ in range(200):
        path.write_text(damaged(SEEDS[suffix], rng), encoding="utf-8")
        try:
            mdp = load(name).mdp
        except InputError:
            continue
        read += 1
        np.testing.assert_allclose(mdp.expect(np.ones(mdp.num_states))[mdp.continuation > 0], 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 10 < read < 190
    assert peak < 500e6


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("-1.5", "- 1.5"),
        ("* -1.5", "*-1.5"),
        ("0 -2", "0-2"),
        ("0 -2", "0 : - 2"),
        ("T: 0 identity", "T:*identity"),
        ("T: 0 identity", "T:0identity"),
        ("* uniform", "*uniform"),
        ("0.25 0.75", "+ 0.25+0.75"),
        ("include: a b", "include: *"),
    ],
)
def test_tokens_may_touch_or_stand_apart(tmp_path, old, new):
    tasks = []
    for text in (POMDP, POMDP.replace(old, new)):
        (tmp_path / "task.pomdp").write_text(text)
        tasks.append(read_pomdp(tmp_path / "task.pomdp").pomdp)
    assert old in POMDP
    for name in ("transitions", "emissions", "rewards", "start"):
        np.testing.assert_array_equal(*(getattr(task, name) for task in tasks))


@pytest.mark.parametrize("ending", [": * - 3", ":*-3", ": 0-3", ": - 3", "-3"])
def test_an_mdps_reward_may_touch_a_fourth_index(tmp_path, ending):
    (tmp_path / "task.mdp").write_text(SEEDS["mdp"].replace(" : * -3", ending))
    assert read_pomdp(tmp_path / "task.mdp").mdp.rewards.tolist() == [[-3, 0]]


NAMES = {
    "states": ["state", "S", "obs", "Observations"],
    "actions": ["action", "a", "ACT"],
    "rewards": ["reward", "r", "rew"],
    "next_states": ["next_state", "s'", "next_obs", "new_state"],
    "terminated": ["terminated", "terminals", "terminations", "is_done"],
}
COLUMNS = {
    "states": "xy",
    "actions": "gg",
    "rewards": "12",
    "next_states": "yx",
    "terminated": "01",
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_any_header_gives_each_column_its_role_or_is_refused(tmp_path):
    rng, path, read = random.Random(0), tmp_path / "log.csv", 0
    for _ in range(150):
        roles = rng.sample([*NAMES, *rng.choices([*NAMES, "note", "note"], k=rng.randint(0, 1))], 5)
        header = [rng.choice(NAMES.get(role, ["note", "", "=1", "é"])) for role in roles]
        rows = zip(*(COLUMNS.get(role, "??") for role in roles), strict=True)
        mark = rng.choice(",;\t")
        path.write_text("\n".join(map(mark.join, [header, *rows])), encoding="utf-8")
        try:
            data = read_log(path)
        except InputError:
            assert set(roles) != set(NAMES)
            continue
        read += 1
        assert data.rewards.tolist() == [1, 2][: len(data)]
        assert data.labels.states[data.next_states[0]] == "y"
        assert data.terminated.any() == ("terminated" in roles)
    assert read > 50


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_a_damaged_log_is_read_or_refused(tmp_path):
    rng, path, read = random.Random(0), tmp_path / "log.csv", 0
    for _ in range(200):
        text = damaged('state,action,reward,next_state\na,"go",1,b\nb,go,2.5,a\n', rng)
        path.write_text(text, encoding="utf-8")
        with suppress(InputError):
            read += len(read_log(path)) <= text.count("\n")
    assert 10 < read < 190
