"""Makes the manual's tables from the stored rows. Run this file to write them into the pages."""

import re
import runpy
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import pearsonr, rankdata

from vemodels.experiments import Results
from vemodels.experiments.summaries import compare, suite
from vemodels.experiments.summaries import run as predictors
from vemodels.experiments.summaries.statistics import interval

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
GRIDS = "catch-polytope", "four-rooms-polytope", "catch-kmeans", "four-rooms-kmeans"
POMDPS = "t-maze", "parity-check", "cheese", "4x3", "network", "shuttle", "paint", "tiger"
SUITE = runpy.run_path(str(ROOT / "benchmarks" / "sample_efficiency.py"))
MEMORY = runpy.run_path(str(ROOT / "benchmarks" / "learned_memory.py"))
TABLES = []


@cache
def stored(preset):
    return Results.load(ROOT / "docs" / "results" / preset).table


def rows(source, **where):
    found = stored(source) if isinstance(source, str) else source
    for name, value in where.items():
        found = found[found[name].isin(value if isinstance(value, list) else [value])]
    return found


def by_seed(source, column="value", **where):
    """A difference of two of these is paired."""
    return rows(source, **where).groupby("seed")[column].mean()


def table(make):
    TABLES.append(make)
    return make


def text(cell):
    if not isinstance(cell, pd.Series):
        return str(cell)
    mean, margin = found = interval(cell)
    is_exact = cell.count() and not margin >= max(5e-5 * abs(mean), 5e-5)
    return (f"{round(mean, 4) + 0:.4g}" if is_exact else str(found)).replace("-", "−")


@cache
def markdown(make):
    header, *body = ("| " + " | ".join(map(text, line)) + " |\n" for line in make())
    return header + "|---" * (header.count("|") - 1) + "|\n" + "".join(body)


def mle_and_ve(source, **where):
    mle, ve = (by_seed(source, loss=loss, **where) for loss in ("mle", "ve"))
    return mle, ve, ve - mle


@table
def rank_ten():
    yield "task", "VE's basis", "MLE", "VE", "VE − MLE"
    for env in "catch", "four-rooms":
        yield env, "the data", *mle_and_ve("rank-ten", env=env, basis_source="empirical")
        yield "", "the true MDP", *mle_and_ve("rank-ten", env=env, basis_source="true")
        literal = mle_and_ve("tabular-protocols", env=env, protocol="paper")
        yield "", "the true MDP, under the paper's protocol", *literal


@table
def grids():
    def summary(preset):
        ranks, sizes = (sorted(set(rows(preset)[name])) for name in ("rank", "basis_size"))
        cells = rows(preset).groupby(["rank", "basis_size"])
        signs = [interval(mle_and_ve(cell)[2]).sign for _, cell in cells]
        smallest, largest = (by_seed(preset, loss="ve", basis_size=sizes[i]) for i in (0, -1))
        leads = (mle_and_ve(preset, rank=some)[2] for some in (ranks, ranks[:2], ranks[-2:]))
        return preset, f"{signs.count(1)}, {signs.count(-1)}", *leads, largest - smallest

    leads = "VE − MLE", "at the two lowest ranks", "at the two highest"
    yield "preset", "settings won, lost", *leads, "largest basis − smallest"
    yield from map(summary, GRIDS)


@table
def cart_pole_ranks():
    yield "planner", "rank", "MLE", "VE", "VE − MLE"
    for planner, planned in rows("cart-pole-ranks").groupby("planner"):
        for rank, case in planned.groupby("rank"):
            yield f"`{planner}`", rank, *mle_and_ve(case)


@table
def lowest_ranks():
    def lowest(case, loss, enough):
        means = rows(case, loss=loss).groupby("rank", sort=False)["value"].mean().drop("full")
        return min(means.index[means >= enough], default=f"above {means.index[-1]}")

    found = "ranks tried", "MLE's lowest", "VE's lowest"
    yield "task", *found, "MLE at full rank", "VE − MLE at full rank"
    for task in "cartpole", "acrobot", "pendulum", "mountain-car", "reactor", "reacher":
        case = rows(f"lowest-rank-{task}")
        random, (full, _, lead) = by_seed(case, "uniform_value"), mle_and_ve(case, rank="full")
        enough = random.mean() + 0.9 * (full.mean() - random.mean())
        tried = ", ".join(str(rank) for rank in case["rank"].unique() if rank != "full")
        ranks = (lowest(case, loss, enough) for loss in ("mle", "ve"))
        yield f"`{case['env'].iloc[0]}`", tried, *ranks, full, lead


@table
def tabular_losses():
    of_four_rooms = "other goals", "other goals at rank 50", "scarce data"
    yield "loss", "Catch", "Four Rooms", "Taxi", *of_four_rooms
    for loss in "mle", "ve", "iterated-ve", "proper-ve":
        own, others, scarce = (
            rows(f"losses-{name}", loss=loss) for name in ("tabular", "other-goals", "scarce-data")
        )
        yield (
            f"`{loss}`",
            *(by_seed(own, env=env, rank=10) for env in ("catch", "four-rooms", "gym:Taxi-v4")),
            *(by_seed(others, "other_goals_value", rank=rank) for rank in (10, 50)),
            by_seed(scarce, env="four-rooms", rank=10, transitions=1000),
        )


@table
def control_oriented():
    found = pd.read_json(ROOT / "docs" / "results" / "control-oriented" / "rows.jsonl", lines=True)
    found = rows(found, seed=list(range(10)))  # The others are the tuning runs.
    names = {"mle": "MLE", "ve": "VE", "bellman": "OMD, Bellman error", "return": "OMD, return"}
    yield "rank", *names.values()
    for rank, case in found.groupby("rank"):
        yield rank, *(by_seed(case, loss=loss) for loss in names)


@table
def neural_losses():
    independent = pd.concat(map(stored, ["losses-neural", "losses-screen"]))
    coupled = pd.concat(map(stored, ["losses-coupled", "latent-coupled"]))
    cases = independent, *(case for _, case in coupled.groupby("env"))
    yield "learner", "Cart-pole, independent", "CartPole-v1, coupled", "Pendulum-v1, coupled"
    yield "random actions", *(by_seed(case, "uniform_value") for case in cases)
    for loss in "mle", "gaussian", "linear-screen", "value-relevance":
        yield f"neural, `{loss}`", *(by_seed(case, loss=loss) for case in cases)
    for loss in "muzero", "self-predictive":
        yield f"latent, `{loss}`", *(by_seed(case, loss=loss) for case in cases)
    controls = (by_seed(case, loss="none") for case in cases[1:])
    yield "model-free", by_seed(independent, "fitted_q_value"), *controls


@table
def latent_offline():
    losses = "muzero", "self-predictive", "mle"
    yield "learner", "CartPole-v1", "minus `none`", "Pendulum-v1", "minus `none`"
    tasks = [case for _, case in rows("latent-offline").groupby("env")]
    for loss in losses:
        own = [(by_seed(case, loss=loss), by_seed(case, loss="none")) for case in tasks]
        yield f"`--loss {loss}`", *(x for ours, control in own for x in (ours, ours - control))
    for name, column in ("`--model none`", "value"), ("random actions", "uniform_value"):
        yield name, *(x for case in tasks for x in (by_seed(case, column, loss="none"), ""))


@table
def latent_online():
    tasks = {
        "latent-lunar-lander": "LunarLander-v3",
        "latent-half-cheetah": "HalfCheetah-v5",
        "latent-breakout": "MinAtar Breakout",
    }
    yield "task", "real steps", "return", "random actions", "CPU-minutes a seed", "grid"
    for grid, task in tasks.items():
        steps, minutes = rows(grid)["steps"].max(), rows(grid)["cpu_seconds"].mean() / 60
        returns = by_seed(grid), by_seed(grid, "uniform_value")
        yield task, f"{steps:,}", *returns, f"{minutes:.1f}", f"`{grid}`"


@table
def suite_iqms():
    compared = SUITE["at_equal_steps"](SUITE["stored_learners"]())
    compared = compared.drop(columns=["real steps", "CPU-seconds"])
    # A narrower part adds only the learner that it brings in.
    is_wide = compared["tasks"].isin(["held-out", "tuning"])
    yield tuple(compared.columns)
    for line in compared[is_wide | ~compared["learner"].duplicated()].itertuples(index=False):
        yield *line[:3], *(each.replace("-", "−") for each in line[3:])


@table
def suite_scores():
    learners = SUITE["stored_learners"]()
    yield "task", "`latent`", "`none`", "`latent` minus `none`", "`neural`", "SB3"
    for task, (random, reference) in suite.LEVELS.items():
        ours, control, *others = (
            (by_seed(learners[name], env=task) - random) / (reference - random)
            for name in ("latent", "none", "neural", "SB3")
        )
        name = (
            f"`{task.partition(',')[0]}`"
            + " from pixels" * ("pixels" in task)
            + " with distractors" * ("distractors" in task)
            + ", held out" * (task in suite.HELD_OUT)
        )
        yield name, ours, control, ours - control, *(own if len(own) else "" for own in others)


@table
def memory_search():
    found = pd.read_json(ROOT / "docs" / "results" / "memory-search" / "rows.jsonl", lines=True)
    own, shared = (rows(found, tuning=tuning) for tuning in ("for each task", "shared"))
    cases = {env: rows(own, env=env) for env in POMDPS}
    cases |= {"**mean**": own, "**mean, with one setting for all tasks**": shared}
    yield "task", "LD", "GVD", "the return alone", "GVD − LD"
    for name, case in cases.items():
        ld, gvd, alone = (
            100 * by_seed(case, "normalized", objective=x) for x in ("ld", "gvd", "return")
        )
        yield name, ld, gvd, alone, gvd - ld


def memory_returns(column, task):
    return by_seed(rows(pd.read_json(MEMORY["ROWS"], lines=True), column=column, task=task))


def memory_score(column, cases):
    scores = [
        (memory_returns(column, n) - c.levels[0]) / np.ptp(c.levels) for n, c in cases.items()
    ]
    return (sum(scores) / len(scores)).dropna()


@table
def learned_memory():
    columns, cases = MEMORY["COLUMNS"], MEMORY["CASES"]
    yield "task", "real steps", *columns
    for task, case in cases.items():
        name = task + ", held out" * (task in MEMORY["HELD_OUT"])
        yield name, f"{case.steps:,}", *(memory_returns(column, task) for column in columns)
    scores = [memory_score(column, cases) for column in columns]
    control = memory_score("GRU, no model", cases)
    yield "**mean score**", "", *scores
    yield "**minus GRU, no model**", "", *(score - control for score in scores)


def memory_sentences():
    default, markov = MEMORY["DEFAULT"], MEMORY["MARKOV"]
    yield from (memory_returns(default, task) for task in MEMORY["HARDER"])
    plain = SUITE["stored_learners"]()["latent"]
    costs = [
        (by_seed(plain, env=env) - memory_returns(default, env)).dropna() / np.ptp(case.levels)
        for env, case in markov.items()
    ]
    yield sum(costs) / len(costs)
    yield memory_score("GRU and gvd", MEMORY["CASES"]) - memory_score("GRU and sf", MEMORY["CASES"])


@table
def models_and_memories():
    yield "task", "optimal", "MLE, no memory", "VE, no memory", "MLE, GVD memory", "VE, GVD memory"
    for env, rank in {"t-maze": 2, "parity-check": 2, "cheese": 5, "four-rooms": 5}.items():
        case = rows(f"compare-{env}", rank=rank)
        without = mle_and_ve(case, objective="none")[:2]
        with_a_bit = mle_and_ve(case, objective="gvd", memory_states=2)[:2]
        yield f"{env}, rank {rank}", by_seed(case, "optimal_value"), *without, *with_a_bit


@cache
def ppo_returns(preset, method, **where):
    """Each seed's discounted return at the end, and its mean over the rewarded steps."""
    results = Results.load(ROOT / "docs" / "results" / (preset + "-ld" * (method == "ld")))
    curves = (pd.Series(x["discounted_value"], x["steps"], float) for x in results.details)
    begins = results.table["pretrain_steps"]
    means = [curve.loc[first:].mean() for curve, first in zip(curves, begins, strict=True)]
    found = rows(results.table.assign(in_training=means), method=method, **where)
    return by_seed(found, "discounted_value"), by_seed(found, "in_training")


@table
def ppo_figure_4():
    def line(method, other=None):
        for preset in "ppo-rock-sample", "ppo-maze":
            own, base = ppo_returns(preset, method), ppo_returns(preset, other) if other else (0, 0)
            yield from (own[0] - base[0], own[1] - base[1])

    yield "method", "RockSample, end", "throughout", "maze, end", "throughout"
    yield "`rnn`", *line("rnn")
    for method, other in ("rnn", "memoryless"), ("gvd", "rnn"), ("gvd", "ld"), ("gvd", "sf"):
        yield f"`{method}` − `{other}`", *line(method, other)


def ppo_sentences():
    walker = {x: ppo_returns("ppo-walker", x)[0] for x in ("memoryless", "rnn", "full-state")}
    yield from (walker["rnn"] - walker["memoryless"], walker["memoryless"] - walker["full-state"])
    usual, throughout = ppo_returns("ppo-maze", "gvd")
    warm = ppo_returns("ppo-pretraining", "gvd", pretrain_steps=200_000)
    yield from (warm[0] - usual, warm[1] - throughout)
    for name in "differences", "projected-observations", "observations":
        yield usual - ppo_returns("ppo-features", "gvd", feature_type=name)[0]
    yield ppo_returns("ppo-observation-discounts", "gvd")[0] - usual


@table
def errors_and_returns():
    def correlation(models, error):
        draws = np.random.default_rng(0).integers(len(models), size=(1000, len(models)))
        resampled = (rankdata(models[name].to_numpy()[draws], axis=1) for name in (error, "value"))
        low, high = np.percentile(-pearsonr(*resampled, axis=1).statistic, [2.5, 97.5])
        found = f"{predictors.correlation(models, error):.2f} ({low:.2f} to {high:.2f})"
        return found.replace("-", "−")

    errors = "value_error", "reward_error", "state_error"
    yield "task", *(f"`{error}`" for error in errors)
    for env, models in rows("errors-and-returns").groupby("env"):
        yield f"`{env}`", *(correlation(models, error) for error in errors)


@table
def compare_cart_pole():
    results = Results.load(ROOT / "docs" / "results" / "compare-cart-pole")
    names = "value", "history_gain", "value_error"
    yield "memory", "latent size", *(f"`{name}`" for name in names), "advice"
    for line in compare.summarise(results).table.itertuples():
        own = rows(results.table, memory=line.memory, rank=line.rank)
        yield f"`{line.memory}`", line.rank, *(by_seed(own, name) for name in names), line.advice


def in_sentences():
    yield from ppo_sentences()
    yield from memory_sentences()
    muzero, usual = (by_seed("latent-default-loss", loss=x) for x in ("muzero", "self-predictive"))
    yield muzero - usual
    yield mle_and_ve("cart-pole")[2]
    yield from (mle_and_ve(held)[2] for _, held in rows("cart-pole-published").groupby("hold"))
    yield by_seed("cart-pole-ranks", "true_model_value", planner="dqn")
    settings = rows("cart-pole-mle-settings", rank=2).groupby("model")
    best = max((by_seed(case) for _, case in settings), key=np.mean)
    yield from (best, by_seed("cart-pole-ranks", planner="dqn", loss="ve", rank=2) - best)
    yield from (by_seed("losses-plain", loss=loss) for loss in ("mle", "value-relevance"))
    yield from (by_seed("losses-mixed", loss="value-relevance", unmix=x) for x in (False, True))
    yield from (by_seed(case) for _, case in rows("losses-value-aware").groupby("loss"))


def place_of(made):
    """The page that has a table with this header, and that table."""
    pattern = re.compile(rf"^{re.escape(made.splitlines()[0])}\n(\|.*\n)*", re.M)
    ((page, found),) = [(p, m[0]) for p in PAGES if (m := pattern.search(p.read_text()))]
    return page, found


@pytest.mark.parametrize("make", TABLES, ids=lambda make: make.__name__)
def test_a_table_is_what_its_rows_give(make):
    made = markdown(make)
    assert place_of(made)[1] == made


@pytest.mark.slow
def test_every_interval_is_one_that_the_rows_give():
    figure = re.compile(r"−?[\d.]+ ± [\d.]*\d")
    known = figure.findall(" ".join([*map(markdown, TABLES), *map(text, in_sentences())]))
    pages = {page.name: page.read_text().replace("\n", " ") for page in PAGES}
    quoted = [(name, each) for name, page in pages.items() for each in figure.findall(page)]
    assert quoted
    assert [(name, each) for name, each in quoted if each not in known] == []


if __name__ == "__main__":
    for made in map(markdown, TABLES):
        page, found = place_of(made)
        page.write_text(page.read_text().replace(found, made))
    print("For the sentences:", *map(text, in_sentences()), sep="\n")
