import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from vemodels.environments.exact import TabularEnv
from vemodels.environments.readers.cassandra.reader import read_pomdp
from vemodels.errors import InputError
from vemodels.planners.tabular.dynamic_programming import value_iteration
from vemodels.tabular.bellman import uniform_policy

PUBLIC_FILES = Path(__file__).parents[4] / "shared" / "reference" / "pomdp"
needs_files = pytest.mark.skipif(not PUBLIC_FILES.is_dir(), reason="the public files are not here")
EXPECTED = (
    json.loads((PUBLIC_FILES / "expected.json").read_bytes()) if PUBLIC_FILES.is_dir() else {}
)

LAMP = """\
discount: 0.9
values: reward
states: off on
actions: wait press
observations: dark lit
start: off
T: wait identity
T: press
0 1
1 0
O: * : off : dark 1
O: * : on
0.25 0.75
R: * : on : * : * 1
"""


@pytest.fixture
def read(tmp_path):
    def write_and_read(text, encoding="utf-8", **options):
        (tmp_path / "lamp.POMDP").write_bytes(text.encode(encoding))
        return read_pomdp(tmp_path / "lamp.POMDP", **options)

    return write_and_read


def optimal(env):
    return env.mdp.start @ env.mdp.evaluate(value_iteration(env.mdp).policy)


@pytest.mark.slow
@needs_files
@pytest.mark.parametrize("name", EXPECTED)
def test_public_files(name):
    expected = EXPECTED[name]
    if expected["status"] == "invalid":
        with pytest.raises(InputError, match=r"line (41: unknown statement 'OO'|\d+.*sums to 2)"):
            read_pomdp(PUBLIC_FILES / name)
        return
    env = read_pomdp(PUBLIC_FILES / name, discount=expected.get("pass_discount"))
    sizes = env.mdp.num_states, env.mdp.num_actions, getattr(env, "num_observations", 0)
    assert sizes == (expected["states"], expected["actions"], expected["observations"])
    uniform = env.mdp.start @ env.mdp.evaluate(uniform_policy(env.mdp.allowed))
    assert optimal(env) == pytest.approx(expected["optimal_start_value"], rel=1e-9, abs=1e-12)
    assert uniform == pytest.approx(expected["uniform_start_value"], rel=1e-9, abs=1e-12)


@pytest.mark.slow
@needs_files
def test_tag_avoid_never_builds_its_dense_rewards():
    tracemalloc.start()
    read_pomdp(PUBLIC_FILES / "TagAvoid.pomdp")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 50e6


@pytest.mark.parametrize(
    ("old", "new", "encoding"),
    [
        ("\n", "\r\n", "utf-8-sig"),
        ("\n", "\r", "utf-8"),
        ("\n", " # café\n", "latin-1"),
        ("\n", "\t", "utf-8"),
        ("values: reward", "values: rewards", "utf-8"),
        ("dark 1", "dark : 1", "utf-8"),
        ("0.25 0.75", ".25 +7.5E-01", "utf-8"),
        ("off", "start", "utf-8"),
        ("press", "T", "utf-8"),
        ("O: * : off : dark 1\nO: * : on\n0.25 0.75", "O: * identity", "utf-8"),
    ],
)
def test_dialects(read, old, new, encoding):
    assert optimal(read(LAMP.replace(old, new), encoding)) == pytest.approx(9)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.9", "0,9", "line 1: expected a discount"),
        ("0.9", "1.5", "line 1: the discount must be from 0 to 1"),
        ("0.9", "1", "discount of 1.*--discount"),
        ("discount: 0.9", "", "no discount.*--discount"),
        ("reward", "profit", "line 2: values must be"),
        ("values:", "values", "line 2: expected a keyword and a colon"),
        ("values: reward", "discount: 0.5", "line 2: 'discount' is given twice"),
        ("off on", "2000000000", "line 3: .*limit of 1,000,000"),
        ("off on", "0", "line 3: the number of states"),
        ("off on", "off off", "line 3: two states"),
        ("off on", "off, on", "line 3: 'off,' is not a valid state name"),
        ("off on", "1 2", "line 3: '1' is not a valid state name"),
        ("off on\nactions: wait press", "1000000\nactions: 6", "line 4: .*5,000,000 pairs"),
        ("actions: wait press", "", "line 7: 'actions:' must come"),
        ("observations: dark lit", "", "line 11: O needs"),
        ("start: off", "start: 0.5 0.4", "line 6: start needs"),
        ("start: off", "start: 1 0 0", "line 6: start needs"),
        ("start: off", "start exclude: off on", "line 6: start excludes"),
        ("T: wait", "T: Wait", "line 7: 'Wait' is not a known action"),
        ("T: wait", "T: 2", "line 7: '2' is not a known action"),
        ("T: wait", "T wait", "line 7"),
        ("T: wait identity", "", "line 14: the T row for action wait and state off sums to 0"),
        ("1 0\n", "1\n", "line 11: expected 4 numbers for the T on line 8"),
        ("1 0\n", "1 0 0\n", "line 10: the number '0' is one too many"),
        ("1 0\n", "1.5 -0.5\n", "line 10: a probability cannot be negative"),
        ("0.75", "0.7", "line 13: the O row .* sums to 0.95"),
        ("* 1", "* nan", "line 14: expected a reward"),
        ("* 1", "* 1e999", "line 14: expected a reward"),
        ("* 1", "*", "line 14: .*the end of the file"),
        ("R: * : on : * : * 1", "R: * 1", "line 14: R needs"),
        ("R: * : on : * : * 1", "states: 3", "line 14: 'states' must come before"),
        ("R:", "Q:", "line 14: unknown statement 'Q'"),
    ],
)
def test_a_malformed_file_gets_its_line(read, old, new, message):
    with pytest.raises(InputError, match=message):
        read(LAMP.replace(old, new))


def test_a_short_file_cannot_ask_for_a_huge_table(read):
    with pytest.raises(InputError, match="past the limit"):
        read("discount: 0.9 states: 1000000 actions: 1 T: * uniform")


def test_a_missing_or_empty_file_is_refused(read, tmp_path):
    with pytest.raises(InputError, match="Cannot read"):
        read_pomdp(tmp_path / "absent.POMDP")
    with pytest.raises(InputError, match="'states:' must come"):
        read("# nothing\n")


@pytest.mark.slow
def test_a_large_sparse_file_is_solved_without_its_dense_pomdp(read):
    env = read("discount: 0.9 states: 20000 actions: 1 observations: 1 T: 0 identity O: 0 uniform")
    assert optimal(env) == 0
    with pytest.raises(InputError, match="too large"):
        _ = env.pomdp


def test_a_file_without_observations_is_an_mdp(read):
    env = read("states: 1 actions: 1 T: 0 : 0 : 0 1 R: 0 : 0 : 0 : * 1", discount=0.9)
    assert isinstance(env, TabularEnv)
    assert optimal(env) == pytest.approx(10)


def test_observations_that_depend_on_the_action_get_a_start(read):
    env = read(LAMP + "O: press uniform")
    assert (env.mdp.num_states, env.num_observations) == (2, 2)
    assert env.pomdp.observation_names == ("dark", "lit", "start")
    assert env.reset(seed=0)[0] == 2
    assert optimal(env.pomdp) == pytest.approx(9)
    assert env.with_discount(0.5).pomdp.discount == 0.5
    assert not np.any(env.pomdp.terminal)
    check_env(env, skip_render_check=True)
