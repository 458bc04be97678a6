import json
from dataclasses import replace

import gymnasium
import jax
import numpy as np
import pytest

from vemodels import POMDP, DivergedError, InputError
from vemodels.environments import TMaze, tabular_dynamics
from vemodels.experiments.commands.ppo import PPO
from vemodels.gvd import ClosedLoop
from vemodels.planners import PPOSettings, recurrent_ppo
from vemodels.planners.ppo import checkpoints, trainer
from vemodels.planners.ppo.network import AgentNetwork
from vemodels.planners.ppo.settings import METHODS

pytestmark = pytest.mark.slow

SMALL = PPOSettings(hidden=16, copies=32, rollout_steps=16, epochs=1, learning_rate=0.01)


def predictions(result, method, observations):
    """What a trained agent's heads say of each observation, as an episode's first."""
    network = AgentNetwork(METHODS[method], result.agent.spaces, SMALL.hidden, features=4)
    params = result.agent.params
    states = network.step(params, network.blank(len(observations)), observations)
    return network.predictions(params, states)


def test_the_sampled_heads_converge_to_the_closed_form(monkeypatch, tmp_path):
    """Two corridors look alike in the middle, so TD(0) and Monte Carlo disagree at the start."""
    moves = np.eye(7)[[[2, 3, 4, 5, 6, 6, 6], [2, 3, 0, 5, 4, 6, 6]]]
    shows = np.eye(6)[[0, 1, 2, 2, 3, 4, 5]]
    ends = {"start": [0.7, 0.3, 0, 0, 0, 0, 0], "terminal": np.arange(7) == 6}
    pomdp = POMDP(moves, shows, np.zeros((2, 7)), 0.6, **ends)
    forgetful = replace(METHODS["sf"], recurrent=False)
    monkeypatch.setitem(METHODS, "sf", forgetful)
    # The policy stays uniform in pre-training. Long rollouts seldom cut the Monte Carlo return.
    settings = replace(SMALL, steps=600_000, pretrain_steps=600_000, copies=8, rollout_steps=256)
    settings = replace(settings, first_lambda=0, second_lambda=1, features=4, epochs=2)
    settings = replace(settings, observation_discounts=True)
    path = tmp_path / "run.npz"
    result = recurrent_ppo(tabular_dynamics(pomdp), "sf", settings=settings, checkpoint=path)
    heads = jax.jit(lambda: predictions(result, "sf", np.eye(6)[:5]))()["successors"]

    direction, projection = (np.load(path)[f"probes.{x}"][0] for x in ("direction", "projection"))
    discounts = 0.8 + 0.19 * np.asarray(jax.scipy.special.ndtr(direction), float)
    exact = np.zeros(heads.shape)
    for k, feature in enumerate((shows @ projection).T):
        differences = np.broadcast_to(feature - feature[:, None], moves.shape)
        paid = POMDP(moves, shows, differences, 0.6, **ends)
        loop = ClosedLoop(paid, np.full((6, 2), 0.5), occupancy_discount=1)
        for head in (0, 1):
            exact[:, head, k] = loop.values("reward", discounts, lambda_=head)[:5, 0]
    error = np.abs(heads - exact).max()
    assert error < 0.01
    assert np.abs(exact[:, 0] - exact[:, 1]).max() > 5 * error


def test_gvd_solves_a_t_maze_by_descending_the_discrepancy_and_its_player_remembers():
    settings = replace(SMALL, steps=60_000, epochs=2)
    dynamics = tabular_dynamics(TMaze(2))
    result, other = (recurrent_ppo(dynamics, settings=settings, seed=seed) for seed in (0, 1))
    assert min(result.value, other.value) > 3.8
    assert not np.allclose(result.return_sums, other.return_sums)
    gaps = result.losses["discrepancy_loss"]
    assert len(gaps) == len(result.steps)
    assert 0 < gaps[-5:].mean() < gaps.max() / 3
    for goal in (0, 1):
        play = result.agent.player()
        assert [play(np.eye(5)[seen]) for seen in (goal, 2, 2, 3)] == [2, 2, 2, goal]


class Ledger(gymnasium.Env):
    """Pays 1 at every step, in one of two rooms. An episode in room 1 ends at once; one in room 0
    must be cut. The second coordinate is noise."""

    observation_space = gymnasium.spaces.Box(-1, 1, (2,))
    action_space = gymnasium.spaces.Discrete(3, start=-1)
    discount = 0.9
    noise = 0.01
    pay = 1.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.room, self.is_over = self.np_random.integers(2), False
        return self.look(), {}

    def step(self, action):
        assert action in (-1, 0, 1)
        assert not self.is_over
        self.is_over = self.room == 1
        return self.look(), self.pay, self.is_over, False, {}

    def look(self):
        return np.array([self.room, self.noise * self.np_random.uniform(-1, 1)], np.float32)


ON_HOST = replace(SMALL, steps=32 * 12, copies=4, rollout_steps=8, epochs=4, scale_rewards=False)


def train_ledger(settings=ON_HOST, **options):
    return recurrent_ppo(
        gymnasium.wrappers.TimeLimit(Ledger(), 5), "rnn", settings=settings, **options
    )


def test_truncation_bootstraps_and_termination_does_not():
    result = train_ledger(replace(ON_HOST, steps=32 * 200, learning_rate=0.01))
    values = jax.jit(lambda: predictions(result, "rnn", np.array([[0.0, 0], [1, 0]])))()["critic"]
    np.testing.assert_allclose(values.ravel(), [10, 1], atol=0.15)
    # A false step after each episode would be counted here, or trip the Ledger's own check.
    assert 0 <= result.steps[-1] - result.return_sums.sum() < 4 * 5


@pytest.fixture
def checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "CHECKPOINT_SECONDS", 0)
    return tmp_path / "run.npz"


@pytest.mark.parametrize(("broken", "cause"), [("noise", "An observation"), ("pay", "A reward")])
def test_nan_stops_the_run_and_it_resumes_as_if_unbroken(checkpoint, monkeypatch, broken, cause):
    with monkeypatch.context() as patch:

        def break_later(done, total):
            if done == 32 * 5:
                patch.setattr(Ledger, broken, np.nan)

        with pytest.raises(DivergedError, match=f"{cause} was NaN.*step 192.*run.npz, is kept"):
            train_ledger(checkpoint=checkpoint, progress=break_later)
    reports = []
    resumed = train_ledger(checkpoint=checkpoint, progress=lambda done, _: reports.append(done))
    unbroken = train_ledger()
    assert reports[0] == 192
    np.testing.assert_array_equal(resumed.return_sums, unbroken.return_sums)
    jax.tree.map(np.testing.assert_array_equal, resumed.agent, unbroken.agent)


def test_a_finished_run_goes_on_for_more_steps_and_never_back(checkpoint):
    short, reports = train_ledger(checkpoint=checkpoint), []
    longer = replace(ON_HOST, steps=32 * 15)
    result = train_ledger(longer, checkpoint=checkpoint, progress=lambda at, _: reports.append(at))
    assert reports == [32 * 13, 32 * 14, 32 * 15]
    np.testing.assert_array_equal(result.losses["critic_loss"][:12], short.losses["critic_loss"])
    assert not np.allclose(*(each.agent.params["critic"]["w"] for each in (short, result)))
    with pytest.raises(InputError, match="another steps"):
        train_ledger(checkpoint=checkpoint)


def test_a_new_run_takes_the_commands_loss_weights(checkpoint):
    train_ledger(checkpoint=checkpoint)
    run = json.loads(np.load(checkpoint)["header"].tobytes())["run"]
    assert run["successor_weight"] == PPO("t-maze").resolve().successor_weight == 1 / 256


def test_a_loss_that_overflows_is_named():
    with pytest.raises(DivergedError, match=r"The loss was NaN.*Lower learning_rate"):
        train_ledger(replace(ON_HOST, learning_rate=1e30))


def test_a_checkpoint_that_is_not_this_runs_is_refused(checkpoint, monkeypatch):
    train_ledger(replace(ON_HOST, epochs=np.int64(ON_HOST.epochs)), checkpoint=checkpoint)
    with pytest.raises(InputError, match="another seeds"):
        train_ledger(checkpoint=checkpoint, seed=1)
    with pytest.raises(InputError, match="another task"):
        recurrent_ppo(Ledger(), "rnn", settings=ON_HOST, checkpoint=checkpoint)
    monkeypatch.setattr(checkpoints, "FORMAT_VERSION", 0)
    with pytest.raises(InputError, match="Upgrade"):
        train_ledger(checkpoint=checkpoint)
    checkpoint.write_bytes(checkpoint.read_bytes()[:500])
    with pytest.raises(InputError, match="cut off"):
        train_ledger(checkpoint=checkpoint)
    np.savez(checkpoint, other=np.zeros(1))
    with pytest.raises(InputError, match="not a PPO checkpoint"):
        train_ledger(checkpoint=checkpoint)


class Echo(gymnasium.Env):
    """Pays for an action near its observation."""

    observation_space = gymnasium.spaces.Box(4, 6, (1,))
    action_space = gymnasium.spaces.Box(-1, 1, (1, 1))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.target = self.np_random.uniform(-1, 1, 1)
        return self.target + 5, {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.target + 5, -np.square(action - self.target).item(), True, False, {}


def test_a_gaussian_policy_learns_from_standardised_observations():
    settings = replace(ON_HOST, steps=6000, copies=16, standardize=True, entropy_weight=0)
    curve = recurrent_ppo(Echo(), "memoryless", settings=settings).curve()[1]
    assert curve[0] < -0.5
    assert curve[-1] > -0.05  # An agent that ignores its observation earns at most −1/3.
