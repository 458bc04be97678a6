"""One memory must say the same over a log, in a task and inside a policy."""

from dataclasses import dataclass
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import vemodels
from vemodels import InputError, Memory, Transitions
from vemodels.data.spaces import Labels
from vemodels.environments import CartPole, ParityCheck, TMaze, collect, evaluate, with_memory
from vemodels.markov import learn_memory_from_log
from vemodels.memories import CandidateMemory, Frames, LastAction, remember
from vemodels.planners import value_iteration

STORED = Path(__file__).parents[2] / "stored"
LABELS = Labels(("a", "b", "c"), ("stay", "go"))
TWO_EPISODES = Transitions(
    *([0, 1, 2, 1], [1, 0, 1, 1], [0, 0, 1, 0], [1, 2, 0, 2], [0, 0, 1, 0]),
    num_states=3,
    num_actions=2,
    discount=0.9,
    labels=LABELS,
)


@dataclass(frozen=True)
class First(CandidateMemory):
    def init(self, spaces, observation):
        return observation

    def update(self, spaces, kept, observation, action, key):
        return kept


class Impure(First):
    def update(self, spaces, kept, observation, action, key):
        return 1 if action else kept


def planned(data, memory):
    remembered, wrapper = remember(data, memory)
    return wrapper.attach(value_iteration(remembered.empirical).agent)


def relabelled(data):
    """As a log would be read whose labels came in another order."""
    last, actions = data.num_states - 1, data.num_actions
    labels = Labels(tuple(range(last, -1, -1)), tuple(range(actions - 1, -1, -1)))
    steps = last - data.states, actions - 1 - data.actions, data.rewards, last - data.next_states
    described = {"num_states": last + 1, "num_actions": actions, "discount": data.discount}
    return Transitions(*steps, data.terminated, data.truncated, labels=labels, **described)


@pytest.mark.parametrize(
    ("memory", "second", "third"),
    [
        (LastAction(), "b after go", "c after stay"),
        (Frames(2, actions=False), "b after a", "c after b"),
        (Frames(3), "b after a, go", "c after b, stay after a, go"),
    ],
)
def test_a_remembered_log_forgets_between_episodes(memory, second, third):
    data = remember(TWO_EPISODES, memory)[0]
    names = [data.labels.states[state] for state in data.states]
    assert names == ["a at first", second, third, "b at first"]
    assert data.episodes.tolist() == [0, 0, 0, 1]


@pytest.mark.slow
@pytest.mark.parametrize("memory", [LastAction(), Frames(3), First()], ids=repr)
@pytest.mark.parametrize("name", ["compiled", "CartPole-v1", "Pendulum-v1"])
def test_a_wrapped_task_shows_what_its_log_would(name, memory):
    env = CartPole() if name == "compiled" else gymnasium.make(name)
    wrapped, wrapper = with_memory(env, memory)
    seen, size = collect(wrapped, 60, starts="task"), wrapper.spaces.observations
    again = remember(seen.with_states(seen.states[:, :size], seen.next_states[:, :size]), memory)[0]
    assert again.states.shape[1] > size
    assert again.states == pytest.approx(seen.states)
    assert again.next_states == pytest.approx(seen.next_states)


@pytest.mark.slow
def test_a_plan_in_a_wrapped_task_acts_in_the_bare_one(tmp_path):
    wrapped, wrapper = with_memory(ParityCheck(), Frames(3, actions=False))
    policy = wrapper.attach(value_iteration(collect(wrapped, 400).empirical).agent)
    vemodels.save(policy, tmp_path / "policy")
    assert evaluate(ParityCheck(), vemodels.load(tmp_path / "policy"), 30).mean_return == 1


def test_a_policy_speaks_the_logs_labels_and_falls_back_on_a_like_history():
    player = planned(TWO_EPISODES, Frames(2)).player()
    assert [player("a"), player("b"), player("c")] == ["go", "stay", "go"]
    player.reset()
    assert [player("b"), player("a")] == ["go", "go"]  # The log never saw a after b.
    with pytest.raises(InputError, match="no action in the state 'd'"):
        player("d")


def test_your_own_memory_plans_but_is_not_saved(tmp_path):
    policy = planned(collect(TMaze(1), 1500), First())
    assert evaluate(TMaze(1), policy, 20).mean_return == 4
    with pytest.raises(InputError, match="your own code"):
        vemodels.save(policy, tmp_path / "policy")
    with pytest.raises(InputError, match="needs a method sizes"):
        with_memory(TMaze(), First())


def test_a_random_machine_moves_with_its_probabilities():
    machine = Memory(np.tile([0.8, 0.2], (4, 5, 2, 1)))
    data = remember(collect(TMaze(), 3000), machine)[0]
    is_set = np.array([name.endswith("1") for name in data.labels.states])
    assert is_set[data.next_states].mean() == pytest.approx(0.2, abs=0.03)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "steps", "optimal"), [(ParityCheck(), 2000, 0.81), (TMaze(), 20_000, 2.1258)]
)
def test_a_memory_learned_from_a_random_log_earns_the_optimum(env, steps, optimal, tmp_path):
    data = collect(env, steps)
    learned = learn_memory_from_log(relabelled(data))
    assert learned.remembered.history_gain.share < learned.memoryless.history_gain.share
    assert learned.remembered.transitions == pytest.approx(0.3 * steps, rel=0.05)
    vemodels.save(learned.memory, tmp_path / "memory")
    for log in data, relabelled(data):
        policy = planned(log, vemodels.load(tmp_path / "memory"))
        scored = evaluate(env, policy, 20)
        assert scored.discounted_value > 0.9 * optimal
        assert scored.returns.min() > 0


@pytest.mark.parametrize(
    ("use", "cause"),
    [
        (lambda: Frames(1), "at least 2"),
        (lambda: Frames(10**6), "past the limit"),
        (lambda: with_memory(TMaze(), Frames(9)), "limit for a table"),
        (lambda: with_memory(CartPole(), Memory.blank(TMaze().pomdp)), "discrete observations"),
        (lambda: with_memory(ParityCheck(), Memory.blank(TMaze().pomdp)), "made for this task"),
        (lambda: remember(TWO_EPISODES, Memory.blank(TMaze().pomdp)), "made for this task"),
        (lambda: remember(TWO_EPISODES, "frames"), "not 'frames'"),
        (lambda: remember(TWO_EPISODES, Impure()), "Impure.update must be a pure JAX"),
        (lambda: learn_memory_from_log(TWO_EPISODES), "too few"),
        (lambda: learn_memory_from_log(TWO_EPISODES, 1000), "past the limit"),
    ],
)
def test_bad_input_is_refused(use, cause):
    with pytest.raises(InputError, match=cause):
        use()


def test_stored_files_open():
    assert vemodels.load(STORED / "memory-v2.npz").labels == LABELS
    wrapper, model = vemodels.load(STORED / "model-frames-v1.npz")
    assert wrapper.attach(value_iteration(model.mdp).agent).player()("a") == "go"


@pytest.mark.parametrize("kind", [lambda plain: plain, dataclass])
def test_a_memory_that_is_changed_is_read_again_and_needs_no_hash(kind):
    @kind
    class Constant(CandidateMemory):
        value: int = 1

        def init(self, spaces, observation):
            return self.value

        def update(self, spaces, kept, observation, action, key):
            return kept

    memory = Constant()
    for memory.value in 1, 2:
        assert remember(TWO_EPISODES, memory)[1].known[0, 1] == memory.value
        task, _ = with_memory(gymnasium.make("CartPole-v1"), memory)
        assert collect(task, 2).states[0, -1] == memory.value
