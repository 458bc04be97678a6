import numpy as np
import pytest

from vemodels import LatentModel, MuZeroLoss, Transitions
from vemodels.environments import collect
from vemodels.tabular.bellman import action_values


@pytest.mark.slow
def test_each_head_learns_the_exact_values_of_its_own_policy(random_mdp):
    mdp = random_mdp(1, states=4, actions=2, discount=0.7, ends=True)
    log, seen = collect(mdp, 20_000), np.eye(4, dtype=np.float32)
    steps = seen[log.states], log.actions, log.rewards, seen[log.next_states], log.terminated
    data = Transitions(*steps, log.truncated, num_actions=2, discount=0.7)
    model = LatentModel(8, width=32, max_steps=2000, learning_rate=3e-3, supported=False)
    world = model.fit(data, MuZeroLoss(policies=3)).world
    policies = np.asarray(world.run(world.networks.random_policies, world.flat(seen)), float)
    policies /= policies.sum(-1, keepdims=True)
    values = map(mdp.evaluate, policies.swapaxes(0, 1))
    exact = np.array([action_values(mdp, each).T for each in values])
    heads = world.run(world.networks.action_values, world.encode(seen)) * world.units.reward_unit
    gaps = np.abs(exact[:, None] - exact).max((2, 3))
    assert gaps[np.triu_indices(3, 1)].min() > 0.2  # So no head could pass for another.
    assert np.abs(heads.swapaxes(0, 1)[1:] - exact).max() < 0.1  # Head 0 is the greedy one.
