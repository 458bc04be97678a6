"""`fit` and `plan`, on logs as users bring them."""

import csv
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import entropy

import vemodels
from vemodels.environments import CartPole, FourRooms, collect, read_log
from vemodels.environments.readers.logs import source
from vemodels.environments.readers.logs.roles import ARRAY_NAMES
from vemodels.experiments import Results

MACHINE = (Path(__file__).parents[3] / "examples" / "machine.csv").read_text()
HEADER = "state,action,reward,next_state"


@pytest.fixture
def plan(cli):
    def fit_and_plan(text, options="--rank full"):
        Path("log.csv").write_bytes(text.encode())
        fitted = cli(f"fit log.csv --save model --discount 0.9 {options}")
        assert fitted.status == 0, fitted.err
        rows = cli("plan model --json").rows
        return {
            row["state"]: (row["action"], pytest.approx(row["value"])) for row in rows
        }, fitted.err

    return fit_and_plan


@pytest.mark.parametrize("options", ["--rank full", "", "--loss mle --rank 1"])
def test_truncation_is_not_termination(plan, options):
    steps = "".join(f"s,a,1,s,false,{step % 5 == 4}\n" for step in range(20))
    assert plan(f"{HEADER},terminated,truncated\n{steps}", options)[0] == {"s": ("a", 10)}
    assert plan(f"{HEADER},truncated,terminated\n{steps}", options)[0] == {"s": ("a", 1 / 0.28)}


@pytest.mark.parametrize("options", ["--rank full", "--loss mle --rank 2"])
def test_a_pair_never_logged_is_counted_and_never_chosen(plan, options):
    planned, told = plan(f"{HEADER}\n0,0,-1,0\n1,1,-1,1\n", options)
    assert planned == {"0": ("0", -10), "1": ("1", -10)}
    assert "2 of 4 state-action pairs are never logged" in told


def test_a_state_seen_only_as_a_next_state_has_no_action(plan):
    planned, told = plan(f"{HEADER}\na,go,3,b\n")
    assert planned == {"a": ("go", 3), "b": (None, 0)}
    assert "1 of 2 states" in told


def test_a_log_with_no_reward_gets_a_warning(plan):
    assert "Every reward in the log is 0" in plan(f"{HEADER}\na,go,0,a\n", "")[1]


def test_the_summary_says_which_column_took_which_role(cli, plan):
    text = "store,stock,backlog,order,profit,note,done\n1,3,0,5,1,x,0\n1,2,0,0,2,y,1\n"
    flags = "--columns state=stock,backlog action=order reward=profit episode=store"
    planned, _ = plan(text, f"--rank full {flags}")
    assert planned == {"(3, 0)": ("5", 2.8), "(2, 0)": ("0", 2)}
    out = cli(f"fit log.csv --rank full {flags}").out
    assert "state = stock, backlog; action = order; reward = profit; done = done" in out
    assert "Left out: note." in out
    assert "done is taken as termination" in out
    assert "labels, since their columns hold whole numbers" in out
    assert "in-sample" in out
    assert "--columns state=NAME" in cli("fit log.csv").refusal
    assert "ROLE=NAME" in cli("fit log.csv --columns stock").refusal
    assert "Did you mean 'state'" in cli("fit log.csv --columns stat=stock").refusal
    assert "no column 'stok'" in cli("fit log.csv --columns state=stok").refusal


def test_labels_come_back_as_typed_and_stay_text(cli, plan):
    labels = ["007", "7", "NA", "café", "=1+1", "-1", "[red]a, b", "null", "1.0"]
    planned, _ = plan(HEADER + "".join(f'\n"{label}","{label}",1,"{label}"' for label in labels))
    assert planned == {label: (label, 10) for label in labels}
    told = cli("plan model --out planned").out
    assert "[red]a, b" in told
    assert "in-sample" in told
    with Path("planned/results.csv").open(encoding="utf-8-sig") as file:
        written = [(row["state"], row["action"]) for row in csv.DictReader(file)]
    assert written == [("'=1+1",) * 2 if label == "=1+1" else (label,) * 2 for label in labels]
    assert [row["state"] for row in Results.load("planned").rows] == labels
    assert "has no figure" in cli("plot planned").err


def test_plan_uses_the_stored_discount_unless_given_another(cli, plan):
    plan(f"{HEADER}\na,go,1,a\n", "")
    assert cli("plan model --discount 0.5 --json").rows[0]["value"] == pytest.approx(2)


def in_header(change):
    return lambda text: change(text.partition("\n")[0]) + "\n" + text.partition("\n")[2]


def numbered(text):
    header, *rows = text.split()
    return "\n".join([header, *(f'"{number}",{row}' for number, row in enumerate(rows, 1))])


SAVED_AS = {
    "byte-order mark": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "old Mac line ends": lambda text: text.replace("\n", "\r"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "upper-case flags": lambda text: text.replace("true", "TRUE").replace("false", "FALSE"),
    "numeric flags": lambda text: text.replace("true", "1.0").replace("false", "0"),
    "capitalised header": in_header(lambda line: line.title().replace("_", " ")),
    "padded header": in_header(lambda line: " " + line.replace(",", " , ")),
    "padded cells": lambda text: text.replace(",", " , "),
    "empty rows": lambda text: "\n" + text.replace("\n", "\n\n,,,,\n"),
    "title": lambda text: 'The 3" machine; state, action and more,,,,,,,,\n\n' + text,
    "quoted title": lambda text: '"A title\nof two lines",,,,\n' + text,
    "separator line": lambda text: "sep=;\n" + text.replace(",", ";"),
    "other columns": lambda text: "note," + text.strip().replace("\n", "\nx,"),
    "trailing separators": lambda text: text.replace("e\n", "e,\n"),
    "a commented header": lambda text: "# " + text,
    "numpy.savetxt's spaces": lambda text: "# " + text.replace(",", " "),
    "R's write.csv": lambda text: '"",' + numbered(text),
    "R's write.table": lambda text: numbered(text).replace(",", " "),
    "joined files": lambda text: text.replace("\nworn,", f"\n{text.split()[0]}\nworn,"),
    "German flags": lambda text: text.replace("true", "WAHR").replace("false", "FALSCH"),
    "French flags": lambda text: text.replace("true", "VRAI").replace("false", "FAUX"),
    "quotes after spaces": lambda text: text.replace(",run,", ', "run", '),
    "notes of two lines": lambda text: "note," + text.strip().replace("\n", '\n"a, b\nc",'),
    "rows with no note": in_header(lambda line: line + ",note"),
    "another order": lambda text: "\n".join(",".join(r.split(",")[::-1]) for r in text.split()),
}


@pytest.mark.parametrize("how", SAVED_AS)
def test_a_log_as_spreadsheets_save_it_gives_the_clean_plan(plan, how):
    assert plan(SAVED_AS[how](MACHINE))[0] == plan(MACHINE)[0]


@pytest.mark.parametrize(
    ("rewards", "separator", "decimal", "expected"),
    [
        (["1,234", "0,5"], "\t", None, [1.234, 0.5]),
        (["1,234"], ";", None, [1.234]),
        (["1,234", "1,000.5"], "\t", "point", [1234, 1000.5]),
        (["1.234", "−2,5e1"], ";", "comma", [1234, -25]),
    ],
)
def test_decimal_marks(tmp_path, rewards, separator, decimal, expected):
    rows = [HEADER.split(","), *(["a", "go", reward, "a"] for reward in rewards)]
    (tmp_path / "log").write_text("\n".join(map(separator.join, rows)), encoding="utf-8")
    assert read_log(tmp_path / "log", decimal=decimal).rewards.tolist() == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"{HEADER}\na,go,1,a\n\na,go,,a", "line 4: the reward is empty"),
        (f"title\n{HEADER}\n,go,1,a", "line 3: the state is empty"),
        (f"{HEADER}\na,go,1,a\na,go,1", "line 3: the next_state is empty"),
        (f"{HEADER}\na,go,NaN,a", "line 2: the reward 'NaN' is not a finite number"),
        (f"{HEADER}\na,go,1,a\na,go,-inf,a", "line 3: the reward '-inf'"),
        (f"{HEADER}\na,go,0,5,a", "line 2: there are more cells"),
        (f"{HEADER}\na,go,0,5,a,b,c", "line 2"),
        (f'{HEADER}\na,go,"1,234",a', "line 2: the reward '1,234' is ambiguous"),
        (f'{HEADER}\na,go,"1,5",a\na,go,2.5,a', "line 2: the reward '1,5' has ','"),
        (f'{HEADER}\na,"go,1,a', "Check its quotes"),
        (f"{HEADER},terminated\na,go,1,a,maybe", "line 2: the terminated 'maybe' must be true"),
        (f"{HEADER},Reward\na,go,1,a,2", "two columns are called reward"),
        ("state,action,reward\na,go,1", "no row has a successor"),
        (HEADER, "no transitions"),
        ("", "no column state"),
    ],
)
def test_a_bad_log_is_refused_with_its_line_and_the_old_model_is_kept(cli, text, cause):
    Path("log.csv").write_text(text)
    vemodels.save(vemodels.Memory([[[[1.0]]]]), "model")
    earlier = Path("model").read_bytes()
    assert cause in cli("fit log.csv --save model").refusal
    assert Path("model").read_bytes() == earlier


def test_other_bad_input(cli, monkeypatch):
    Path("log.csv").write_text(MACHINE)
    Path("latin.csv").write_bytes(f"{HEADER}\ncafé,go,1,a".encode("latin-1"))
    assert "not UTF-8" in cli("fit latin.csv").refusal
    assert "overwrite the log" in cli("fit log.csv --save ./log.csv").refusal
    assert "a folder that exists" in cli("fit log.csv --save nowhere/model").refusal
    assert "no coordinates" in cli("fit log.csv --basis kmeans").refusal
    assert "rank must be" in cli("fit log.csv --rank 0").refusal
    monkeypatch.setattr("vemodels.data.transitions.MAX_PAIRS", 7)
    assert "more than 7 pairs" in cli("fit log.csv").refusal
    monkeypatch.setattr(source, "MAX_BYTES", 100)
    assert "which is the limit" in cli("fit log.csv").refusal


def save_npz(data, **changes):
    columns = data.states, data.actions, data.rewards, data.next_states, data.terminated
    np.savez("log.npz", **dict(zip(ARRAY_NAMES, columns, strict=True)) | changes)


@pytest.mark.slow
def test_held_out_errors_choose_the_rank_and_the_saved_model_has_every_row(cli):
    data = collect(FourRooms(), 20_000)
    save_npz(data)
    low, high = cli("fit log.npz --save model --loss mle --rank 1 10 --json").rows
    # Rank 1 predicts each action's marginal, whose entropy is then the loss.
    marginals = (np.bincount(data.next_states[data.actions == action]) for action in range(4))
    assert low["held_out_nll"] == pytest.approx(np.mean(list(map(entropy, marginals))), abs=0.05)
    assert high["held_out_nll"] == pytest.approx(high["train_loss"], abs=0.25)
    assert high["held_out_value_error"] < low["held_out_value_error"]
    assert (low["chosen"], high["chosen"], high["pairs_logged"]) == (False, True, 272)
    model = vemodels.load("model")
    assert (model.rank, model.record.settings["transitions"]) == (10, 20_000)
    assert np.array_equal(model.rewards, data.empirical.rewards)


@pytest.mark.slow
def test_a_vector_log_gives_a_neural_model_of_its_task(cli):
    data = collect(CartPole(), 5000)
    save_npz(data)
    (row,) = cli("fit log.npz --save model --rank 8 --max-steps 1000 --json").rows
    assert row["held_out_state_error"] < 0.02
    predicted, _ = vemodels.load("model").predict(data.states, data.actions)
    assert np.abs(predicted - data.next_states).mean() < 0.01
    assert "for 5 coordinates" in cli("plan model --env gym:Acrobot-v1 --dqn-steps 1000").refusal


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"rewards": np.array([0, np.nan, 0])}, "rewards[1] is nan"),
        ({"rewards": np.zeros(2)}, "one equal length"),
        ({"actions": np.array([0.1, 0.5, 0.9])}, "continuous"),
        ({"actions": np.array([{}, {}, {}])}, "plain arrays"),
    ],
)
def test_a_bad_npz_is_refused(cli, changes, cause):
    save_npz(collect(FourRooms(), 3), **changes)
    assert cause in cli("fit log.npz").refusal


def test_whole_numbers_saved_as_floats_are_states(cli):
    data = collect(FourRooms(), 500)
    plans = []
    for kind in int, float:
        states, following = data.states.astype(kind), data.next_states.astype(kind)
        save_npz(data, observations=states, next_observations=following)
        assert cli("fit log.npz --rank full --save model").status == 0
        plans.append(cli("plan model --json").rows)
    assert plans[0] == plans[1]


@pytest.mark.slow
def test_dqn_never_chooses_an_action_that_the_log_lacks(cli):
    data = collect(CartPole(), 1500)
    data = data[data.actions != 1]
    # Every logged action costs, so one that the model never saw looks the best.
    save_npz(data, rewards=np.full(len(data), -5.0))
    assert cli("fit log.npz --rank 8 --max-steps 500 --save model").status == 0
    for where in "", "--env cart-pole":
        (row,) = cli(f"plan model --dqn-steps 5000 --save policy {where} --json").rows
        assert (row["planner"], row.get("value", 0) > 10) == ("dqn", bool(where))
        player = vemodels.load("policy").player()
        assert 1 not in {player(state) for state in data.states[:300]}


@pytest.mark.parametrize(
    ("line", "file", "expected"),
    [
        (
            "fit --rank 2 --json",
            "examples/machine.csv",
            "loss rank seed train_loss converged held_out_value_error held_out_reward_error "
            "held_out_nll plan_value empirical_value chosen transitions actions states pairs "
            "pairs_logged median_visits",
        ),
        ("plan --json", "tests/stored/low-rank-v1.npz", "state action value"),
    ],
)
def test_the_columns_of_fit_and_plan(cli, line, file, expected):
    assert set(cli(line, Path(__file__).parents[3] / file).rows[0]) == set(expected.split())
