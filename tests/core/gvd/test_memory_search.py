from dataclasses import replace

import numpy as np
import pytest

from vemodels.environments.tasks.small_pomdps import ParityCheck, Tiger, TMaze
from vemodels.errors import InputError
from vemodels.gvd import ClosedLoop, MemorySettings, learn_memory, memory_search

SHORT = MemorySettings(restarts=1, rounds=2, memory_steps=20, policy_steps=20)


@pytest.mark.slow
@pytest.mark.parametrize(("task", "least"), [(TMaze, 2.08), (ParityCheck, 0.79)])
def test_a_gvd_bit_solves_the_task(task, least):
    assert np.mean([learn_memory(task().pomdp, seed=seed).value for seed in range(3)]) >= least


def test_without_a_memory_the_t_maze_is_a_guess():
    agent = learn_memory(TMaze().pomdp, 8, objective="none")
    assert agent.memory.num_states == 1
    # The best memoryless agent always turns north, and so earns 4 or nothing.
    assert 1.03 < agent.value <= 2 * 0.9**6


def test_the_value_is_the_exact_return_of_what_comes_back():
    pomdp = TMaze().pomdp
    agent = learn_memory(pomdp, settings=SHORT)
    assert agent.value == pytest.approx(ClosedLoop(pomdp, agent.policy, agent.memory).start_value)


@pytest.mark.slow
def test_a_seed_fixes_the_result_and_compiles_nothing_new():
    pomdp = TMaze().pomdp
    first = learn_memory(pomdp, settings=SHORT, seed=1)
    compiled = memory_search.descend._cache_size()
    again = learn_memory(pomdp, settings=SHORT, seed=1)
    other = learn_memory(
        pomdp, settings=replace(SHORT, memory_learning_rate=0.05, memory_steps=7), seed=2
    )
    assert np.array_equal(first.memory.updates, again.memory.updates)
    assert first.value == again.value != other.value
    assert memory_search.descend._cache_size() == compiled


@pytest.mark.slow
def test_more_restarts_never_lose():
    recipes = [replace(SHORT, restarts=restarts) for restarts in (1, 2, 6)]
    values = [learn_memory(TMaze().pomdp, settings=settings).value for settings in recipes]
    assert values[0] <= values[1] <= values[2]
    assert values[0] < values[2]


@pytest.mark.slow
def test_the_papers_protocol_descends_ld_under_the_best_memoryless_policy():
    pomdp = TMaze().pomdp
    settings = replace(MemorySettings.paper(), memory_steps=3000, policy_steps=1000)
    policy = learn_memory(pomdp, objective="none", settings=settings).policy
    before, after = (
        ClosedLoop(pomdp, policy, learn_memory(pomdp, objective=o, settings=settings).memory)
        for o in ("random", "ld")
    )
    assert after.discrepancy() < 0.9 * before.discrepancy()


@pytest.mark.slow
@pytest.mark.parametrize("objective", ["none", "random", "gvd", "return"])
@pytest.mark.parametrize("polish", [False, True])
def test_progress_ends_at_its_total(objective, polish):
    reports, settings = [], replace(SHORT, polish=polish, polish_steps=30)
    learn_memory(
        TMaze().pomdp, objective=objective, settings=settings, progress=lambda *a: reports.append(a)
    )
    assert reports == sorted(reports)
    # The sceptic's baseline takes as many steps as GVD.
    steps = 2 * (20 + 20 * (objective in ("gvd", "return")) + 30 * polish)
    assert reports[-1] == (steps, steps)


@pytest.mark.slow
def test_polishing_starts_from_the_plain_search_and_gains_on_it():
    pomdp = TMaze().pomdp
    plain, polished = (learn_memory(pomdp, settings=replace(SHORT, polish=p)) for p in (0, 1))
    assert plain.unpolished_value is None
    assert polished.unpolished_value == plain.value < polished.value
    loop = ClosedLoop(pomdp, polished.policy, polished.memory)
    assert polished.value == pytest.approx(loop.start_value)


@pytest.mark.slow
def test_a_polish_that_does_harm_is_dropped():
    settings = MemorySettings(restarts=1, polish=True, polish_steps=1, polish_learning_rate=1e-9)
    agent = learn_memory(TMaze().pomdp, settings=settings)
    assert agent.value == agent.unpolished_value


@pytest.mark.slow
def test_the_return_alone_learns_a_memory_where_a_random_one_is_useless():
    learned, drawn = (learn_memory(Tiger().pomdp, 4, objective=o) for o in ("return", "random"))
    assert drawn.value < -5 < 3 < learned.value


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: learn_memory(TMaze().pomdp, objective="gdv"), "Did you mean 'gvd'"),
        (lambda: learn_memory(TMaze().pomdp, settings=None), "must be MemorySettings"),
        (lambda: learn_memory(TMaze().pomdp, 0), "at least 1"),
        (lambda: learn_memory(TMaze().pomdp, 10**9), "past the limit"),
        (lambda: learn_memory(TMaze()), r"env\.pomdp"),
        (lambda: MemorySettings(discount_range=(0.9, 0.8)), "must rise"),
        (lambda: MemorySettings(discount_range=(0.9, 1)), "below 1"),
        (lambda: MemorySettings(reward_weight=-1), "reward_weight"),
        (lambda: MemorySettings(memory_steps=0), "memory_steps"),
        (lambda: MemorySettings(polish_learning_rate=0), "polish_learning_rate"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()
