"""`improve`, as a person runs it."""

import csv
import re
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure

import vemodels
from vemodels.environments import CartPole, FourRooms, collect, write_log
from vemodels.experiments import Results, plot_panel


def write_orders(gain):
    """300 visits to a shop. Restocking an empty shelf pays `gain` more than waiting."""
    rng = np.random.default_rng(0)
    shelves, orders = rng.choice(["=empty", "full"], 300), rng.choice(["restock", "wait"], 300)
    profits = gain * ((shelves == "=empty") == (orders == "restock")) + rng.normal(size=300)
    rows = (f"{s},{a},{r},1\n" for s, a, r in zip(shelves, orders, profits, strict=True))
    Path("log.csv").write_text("shelf,action,reward,terminated\n" + "".join(rows))
    return "improve log.csv --columns state=shelf"


def test_a_supported_change_is_said_listed_drawn_and_saved(cli):
    told = cli(f"{write_orders(2)} --save found/policy --out found").out
    assert "The log supports a change." in told
    assert any("=empty" in line and "restock" in line for line in told.splitlines())
    player = vemodels.load("found/policy").player()
    assert (player("=empty"), player("full")) == ("restock", "wait")
    with Path("found/changes.csv").open() as file:
        changes = {row["state"]: row["action"] for row in csv.DictReader(file)}
    assert changes == {"'=empty": "restock", "full": "wait"}

    rows = cli(f"{write_orders(2)} --json").rows
    assert rows == Results.load("found").rows
    assert [row["min_visits"] for row in rows] == [5, 10, 20, 50, 100]
    (chosen,) = (row for row in rows if row["chosen"])
    assert chosen["logged_value"] < chosen["low"] < 2 < chosen["high"]
    Path("found/estimates.png").unlink()
    assert "The log supports a change." in cli("plot found").out
    assert Path("found/estimates.png").exists()
    looks = {"held out, 95% interval": {"marker": "s"}}
    axes = plot_panel(Results.load("found"), "estimates", Figure().add_subplot(), looks=looks)
    (points,) = (line for line in axes.lines if line.get_marker() == "s")
    assert list(points.get_ydata()) == [row["held_out_value"] for row in rows]


@pytest.mark.slow
def test_without_evidence_the_logging_policy_is_kept(cli):
    assert "does not support a change" in cli(f"{write_orders(0)} --save policy").out
    assert vemodels.load("policy").probabilities == pytest.approx(0.5, abs=0.1)
    tried, kept = cli(f"{write_orders(0)} --min-visits 5 --json").rows
    assert (tried["chosen"], kept["chosen"], kept["changed_states"]) == (False, True, 0)


def test_a_log_of_one_row_is_told_so(cli):
    Path("log.csv").write_text("s,a,r,terminated\na,go,1,1")
    assert "too short" in cli("improve log.csv --out found").out


@pytest.mark.slow
def test_each_rank_is_scored_and_the_better_is_chosen(cli):
    write_log(collect(FourRooms(), 8000), "log.parquet")
    rows = cli("improve log.parquet --loss iterated-ve --rank 1 full --min-visits 5 --json").rows
    assert [(row["rank"], row["chosen"]) for row in rows] == [(1, False), ("full", True)]
    assert rows[0]["held_out_value"] < rows[1]["low"]


@pytest.mark.slow
def test_vectors_are_planned_in_a_neural_model_if_one_is_asked_for(cli):
    write_log(collect(CartPole(), 2000, starts="task"), "log.parquet")
    plain = cli("improve log.parquet --min-visits 50 --json").rows[0]
    modelled = cli("improve log.parquet --min-visits 50 --rank 8 --max-steps 500 --json").rows[0]
    assert (plain["rank"], modelled["rank"], modelled["loss"]) == (None, 8, "mle")
    assert plain["logged_value"] == modelled["logged_value"]
    assert plain["held_out_value"] != modelled["held_out_value"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--save log.csv", "overwrite the log"),
        ("--save nowhere/policy", "a folder that exists"),
        ("--out log.csv", "is a file"),
        ("--basis polytope", "Give --loss or --rank"),
        ("--min-visits 0", "min_visits must be"),
        ("--discount 1", "discount must be"),
        ("--loss mel", "Did you mean 'mle'"),
    ],
)
def test_bad_flags(cli, flags, cause):
    assert cause in cli(f"{write_orders(1)} {flags}").refusal


def test_after_a_failed_check_nothing_changes_and_no_change_is_saved(cli):
    """The drug adds 1, but goes mostly to severe cases, who lose 5."""
    rng = np.random.default_rng(0)
    severe = rng.random(600) < 0.5
    treated = severe ^ (rng.random(600) < 0.1)
    rows = (
        f"ward,{s},{int(t)},{t - 5 * s + rng.normal()},1\n"
        for s, t in zip(severe, 1 * treated, strict=True)
    )
    Path("log.csv").write_text("s,severe,a,r,terminated\n\n" + "".join(rows))
    told = cli("improve log.csv --save policy --out found").out
    for summary in told, cli("plot found").out:
        assert "does not support a change" in summary
        assert "--columns state=s,severe" in summary
        assert "--after-action severe" in summary
    (chosen,) = (row for row in Results.load("found").rows if row["chosen"])
    assert (chosen["changed_states"], chosen["failed_assumptions"]) == (0, 1)
    assert vemodels.load("policy").probabilities == pytest.approx(0.5, abs=0.05)
    assert "severe" in cli("fit log.csv").refusal
    cli("improve log.csv --columns state=s,severe --save policy")
    assert vemodels.load("policy").player()(["ward", False]) == 1
    assert "supports a change" in cli("improve log.csv --after-action severe").out


@pytest.mark.slow
def test_an_ambiguous_log_stops_all_that_would_plan_from_it(cli):
    """The log hides its terminations in a column that has no usual name."""
    rows = (f"{t % 2},{t // 2 % 2},{t // 2 % 2},{t % 2}\n" for t in range(400))
    Path(log := "price_$5_to_$10.csv").write_text("s,a,r,over\n" + "".join(rows))
    Path("rule.py").write_text("def act(state):\n    return 1\n")
    for line in (
        f"improve {log} --save kept --out out",
        f"fit {log} --save kept",
        f"evaluate rule.py:act {log}",
    ):
        assert re.search("--columns terminated=over.*--as-written", cli(line).refusal)
    assert not {"kept", "out"} & {path.name for path in Path().iterdir()}
    for flag in "--as-written", "--columns terminated=over":
        assert cli(f"improve {log} {flag}").status == 0
    assert "terminated=over" in cli(f"discrepancy {log} --seeds 1 --out tested").out
    assert Path("tested/markov-test.png").exists()


def test_fractions_that_take_a_few_values_are_discrete_actions(cli):
    rows = (f"{t / 7},{t % 3 * 2.5},{int(t % 3 == 1)}\n" for t in range(300))
    Path("log.csv").write_text("obs_0,a,r\n" + "".join(rows))
    assert "supports a change" in cli("improve log.csv --one-step --save policy").out
    assert vemodels.load("policy").player()([20]) == 2.5


def test_a_saved_policy_and_a_function_are_scored_on_a_log(cli):
    cli(f"{write_orders(2)} --save policy")
    Path("rules.py").write_text(
        "def stock(shelf):\n    return 'restock' if shelf == '=empty' else 'wait'\n"
        "def close(shelf):\n    return 'close' if shelf == 'full' else 'wait'\n"
    )
    log = "log.csv --columns state=shelf"
    (row,) = cli(f"evaluate policy {log} --json").rows
    assert row["logged_value"] < row["low"] < 2 < row["high"]
    assert row["unsupported_share"] == 0
    assert (
        f"a value of about {row['held_out_value']:.4g}" in cli(f"evaluate rules.py:stock {log}").out
    )
    assert "cannot score this policy" in cli(f"evaluate rules.py:close {log}").out
    assert "--one-step is for a log" in cli("evaluate policy four-rooms --one-step").refusal


def test_a_plan_counts_the_rows_behind_each_choice(cli):
    Path("log.csv").write_text("s,a,r\n" + "x,rare,2\n" + "x,usual,1\n" * 9 + "y,usual,1\n" * 4)
    cli("fit log.csv --one-step --rank full --save model")
    chosen = [(row["action"], row["rows"]) for row in cli("plan model --json").rows]
    assert chosen == [("rare", 1), ("usual", 4)]
