"""The PPO learner: choosing actions, and learning from a rollout. It never touches a task."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import haiku as hk
import jax
import jax.numpy as jnp
import optax
from jax import Array

from vemodels._support.compiling import jit
from vemodels.data.spaces import Spaces
from vemodels.environments.rollout import Experience
from vemodels.gvd import sampled
from vemodels.planners.ppo.network import AgentNetwork, Carry
from vemodels.planners.ppo.settings import PROJECTED, Method, PPOSettings
from vemodels.returns import lambda_returns

_CLIP_LIMIT = 10.0  # In standard deviations. A first reward after many zeros would be far larger.
LOSSES = "critic_loss", "successor_loss", "discrepancy_loss"
_ADAM = optax.scale_by_adam(eps=1e-5)


class Rates(NamedTuple):
    """The hyperparameters of one update. They are traced, so changing them compiles nothing."""

    discount: float
    learning_rate: float
    clip: float
    max_gradient_norm: float
    entropy_weight: float
    value_weight: float
    successor_weight: float
    discrepancy_weight: float
    lambdas: tuple[float, float]
    scale_advantages: bool
    differenced: bool
    rewarded: bool  # False in pre-training.
    begins_phase: bool

    @classmethod
    def at(cls, update: int, settings: PPOSettings, discount: float) -> "Rates":
        pretraining = -(-settings.pretrain_steps // settings.update_steps)
        rewarded = update >= pretraining
        first, last = (pretraining, settings.updates) if rewarded else (0, pretraining)
        spent = (update - first) / (last - first)
        return cls(
            discount=float(discount),
            learning_rate=settings.learning_rate * (1 - spent),
            clip=float(settings.clip),
            max_gradient_norm=float(settings.max_gradient_norm),
            entropy_weight=settings.entropy_weight * settings.entropy_decay**spent,
            value_weight=float(settings.value_weight),
            successor_weight=float(settings.successor_weight or 0),
            discrepancy_weight=float(settings.discrepancy_weight or 0),
            lambdas=(float(settings.first_lambda), float(settings.second_lambda)),
            scale_advantages=bool(settings.scale_advantages),
            differenced=settings.feature_type.endswith("differences"),
            rewarded=rewarded,
            begins_phase=update == first,
        )


class Probes(NamedTuple):
    """The fixed random functions of an observation that successor features are made of."""

    projection: Array  # [D, K]
    direction: Array | None  # [D] for observation-dependent discounts, and None for γ.

    def signal(self, seen: Experience, discount: float, differenced: bool) -> tuple[Array, Array]:
        """The cumulants [T, C, K], and the discounts [T, C] of an episode that continues."""
        # Differences cancel in a sum. Observations add up, and 1 − γ keeps them to the same size.
        later, earlier = seen.next_observations, seen.observations
        features = jnp.where(differenced, later - earlier, (1 - discount) * later)
        cumulants = features @ self.projection
        if self.direction is None:
            return cumulants, jnp.full_like(seen.rewards, discount)
        return cumulants, sampled.observation_discounts(seen.observations, self.direction)


class Moments(NamedTuple):
    """Running means and variances, to keep observations and rewards near unit size."""

    samples: Array
    mean: Array
    variance: Array

    @classmethod
    def blank(cls, *shape: int) -> "Moments":
        return cls(*(jnp.full(s, x, "float32") for s, x in [((), 0), (shape, 0), (shape, 1)]))

    def including(self, batch: Array) -> "Moments":
        """The moments once `batch` [T, C, ...] has been seen too (Chan's rule)."""
        size = batch.shape[0] * batch.shape[1]
        share, shift = size / (self.samples + size), batch.mean((0, 1)) - self.mean
        variance = (1 - share) * (self.variance + share * shift**2) + share * batch.var((0, 1))
        return Moments(self.samples + size, self.mean + share * shift, variance)

    def scale(self, values: Array) -> Array:
        return jnp.clip(values / jnp.sqrt(self.variance + 1e-8), -_CLIP_LIMIT, _CLIP_LIMIT)

    def standardize(self, values: Array) -> Array:
        return self.scale(values - self.mean)


class LearnerState(NamedTuple):
    params: hk.Params
    optimizer_state: optax.ScaleByAdamState
    probes: Probes
    observations: Moments
    returns: Moments
    running_returns: Array  # Each copy's rewards so far, discounted backwards in time, [C].


class Rollout(NamedTuple):
    first: Carry  # The agent's carry before the first step.
    seen: Experience
    states: Any  # The network's state as it chose each action, [T, C, H].
    masks: Any = None  # The actions that it could choose from, [T, C, A].


class Targets(NamedTuple):
    """What the epochs of an update hold fixed, [T, C, ...]."""

    seen: Experience  # Its observations are the network's inputs.
    log_densities: Array
    advantages: Array
    returns: dict[str, Array]
    masks: Any = None


@dataclass(frozen=True)
class Learner:
    """The settings that fix what is compiled. `Rates` holds the others."""

    network: AgentNetwork
    copies: int
    observation_discounts: bool
    scale_rewards: bool
    standardize: bool
    projects: bool
    constant: float = 0.0  # Its value for ever is taken from every value, which keeps the policy.

    @classmethod
    def of(cls, method: Method, spaces: Spaces, settings: PPOSettings, shares_layer: bool) -> Self:
        projects = settings.feature_type in PROJECTED
        features = settings.features if projects else spaces.observations
        network = AgentNetwork(method, spaces, settings.hidden, features, shares_layer)
        switches = settings.observation_discounts, settings.scale_rewards, settings.standardize
        return cls(network, settings.copies, *switches, projects)

    @partial(jit, static_argnums=0)
    def init(self, network_key: Array, probe_key: Array) -> LearnerState:
        params, size = self.network.init(network_key), self.network.spaces.observations
        projection_key, direction_key = jax.random.split(probe_key)
        projection = sampled.sparse_projection(projection_key, size, self.network.features)
        probes = Probes(
            projection if self.projects else jnp.eye(size),
            jax.random.normal(direction_key, (size,)) if self.observation_discounts else None,
        )
        moments = Moments.blank(size), Moments.blank()
        return LearnerState(params, _ADAM.init(params), probes, *moments, jnp.zeros(self.copies))

    def act(
        self, state: LearnerState, before: Carry, shown: Array, noise: Array, masks: Any = None
    ) -> tuple[Carry, Array]:
        """An action for each copy. Call `forget` on the carry after the task has stepped."""
        return self.network.act(state.params, before, self._inputs(state, shown), noise, masks)

    def learn(
        self, state: LearnerState, rollout: Rollout, minibatches: Array, rates: Rates
    ) -> tuple[LearnerState, tuple[Array, Array]]:
        """One Adam step for each row of copies in `minibatches`, and the means of `loss`."""
        state, rewards = self._rewards(state, rollout.seen, rates)
        seen = rollout.seen._replace(rewards=rewards)
        targets = self.targets(state, rollout._replace(seen=seen), rates)

        def descend(state: LearnerState, copies: Array) -> tuple[LearnerState, tuple[Array, Array]]:
            first = jax.tree.map(lambda x: x[copies], rollout.first)
            batch = jax.tree.map(lambda x: x[:, copies], targets)
            differentiate = jax.value_and_grad(self.loss, has_aux=True)
            loss, gradients = differentiate(state.params, first, batch, rates)
            clip = optax.clip_by_global_norm(rates.max_gradient_norm)
            gradients = clip.update(gradients, optax.EmptyState())[0]
            moves, optimizer_state = _ADAM.update(gradients, state.optimizer_state)
            params = optax.tree.add_scale(state.params, -rates.learning_rate, moves)
            return state._replace(params=params, optimizer_state=optimizer_state), loss

        # Adam's moments from pre-training would mislead it afterwards.
        fresh = jax.tree.map(lambda x: jnp.where(rates.begins_phase, 0, x), state.optimizer_state)
        state, losses = jax.lax.scan(descend, state._replace(optimizer_state=fresh), minibatches)
        if self.standardize:
            state = state._replace(observations=state.observations.including(seen.observations))
        return state, jax.tree.map(lambda x: x.mean(0), losses)

    def targets(self, state: LearnerState, rollout: Rollout, rates: Rates) -> Targets:
        network, params = self.network, state.params
        seen = rollout.seen._replace(
            observations=self._inputs(state, rollout.seen.observations),
            next_observations=self._inputs(state, rollout.seen.next_observations),
        )
        predictions = network.predictions(params, rollout.states)
        following = self._following(params, rollout.states, seen, predictions)
        signals = {"critic": (seen.rewards[..., None], jnp.full_like(seen.rewards, rates.discount))}
        if network.method.successors:
            signals["successors"] = state.probes.signal(seen, rates.discount, rates.differenced)
        over_heads = jax.vmap(jax.vmap(lambda_returns, 1, 1), (None, None, 2, 2), 2)
        returns = {}
        for name, (cumulants, discounts) in signals.items():
            after = following[name]
            lambdas = jnp.stack(rates.lambdas[: after.shape[2]]) * ~seen.truncated[..., None]
            returns[name] = over_heads(cumulants, discounts * ~seen.terminated, after, lambdas)
        advantages = returns["critic"] - predictions["critic"]
        policy = network.policy(params, rollout.states, rollout.masks)
        log_densities = network.distribution.log_density(policy, seen.actions)
        return Targets(seen, log_densities, advantages[..., 0, 0], returns, rollout.masks)

    def loss(
        self, params: hk.Params, first: Carry, batch: Targets, rates: Rates
    ) -> tuple[Array, Array]:
        """PPO's clipped objective and entropy, and each head's regression and discrepancy.

        It also returns the unweighted `LOSSES`, with NaN for those that the method lacks.
        """
        network, distribution, seen = self.network, self.network.distribution, batch.seen
        states = network.replay(params, first, seen.observations, seen.actions, seen.ended)
        policy = network.policy(params, states, batch.masks)
        ratios = jnp.exp(distribution.log_density(policy, seen.actions) - batch.log_densities)
        advantages = batch.advantages - batch.advantages.mean()
        advantages /= jnp.where(rates.scale_advantages, advantages.std() + 1e-8, 1)
        clipped = jnp.clip(ratios, 1 - rates.clip, 1 + rates.clip)
        gains = jnp.minimum(ratios * advantages, clipped * advantages)
        objective = gains + rates.entropy_weight * distribution.entropy(policy)
        loss = -objective.mean() * rates.rewarded

        heads = network.predictions(params, states)
        errors = jax.tree.map(sampled.successor_loss, heads, batch.returns)
        loss += rates.value_weight * rates.rewarded * errors["critic"]
        if network.method.successors:
            loss += rates.successor_weight * errors["successors"]
        # `sf` logs the discrepancy without minimising it, for comparison with `gvd`.
        pair = heads.get("successors", heads["critic"])
        gap = sampled.discrepancy_loss(pair) if pair.shape[2] == 2 else jnp.nan
        if network.method.discrepancy:
            loss += rates.discrepancy_weight * gap
        return loss, jnp.array([errors["critic"], errors.get("successors", jnp.nan), gap])

    def _following(
        self, params: hk.Params, states: Array, seen: Experience, predictions: dict[str, Array]
    ) -> dict[str, Array]:
        """The predictions after each step that does not terminate.

        They are the next step's, except at the rollout's end and where an episode is truncated.
        Nothing is forgotten there, so the episode bootstraps from its own last observation.
        """
        network = self.network
        differs = seen.truncated.any(1).at[-1].set(True)

        def correct(now: tuple[Array, dict[str, Array]]) -> tuple[Array, dict[str, Array]]:
            left, following = now
            step = left.argmax()
            after = Carry(states[step], network.distribution.encode(seen.actions[step]))
            state = network.step(params, after, seen.next_observations[step])
            own = network.predictions(params, state)
            corrected = {name: following[name].at[step].set(own[name]) for name in own}
            return left.at[step].set(False), corrected

        shifted = {name: jnp.roll(values, -1, 0) for name, values in predictions.items()}
        return jax.lax.while_loop(lambda now: now[0].any(), correct, (differs, shifted))[1]

    def _inputs(self, state: LearnerState, observations: Array) -> Array:
        return state.observations.standardize(observations) if self.standardize else observations

    def _rewards(
        self, state: LearnerState, seen: Experience, rates: Rates
    ) -> tuple[LearnerState, Array]:
        """The rewards to learn from: none in pre-training, and scaled afterwards."""
        rewards = seen.rewards
        if self.constant:
            rewards -= self.constant / jnp.where(seen.terminated, 1 - rates.discount, 1)
        rewards = jnp.where(rates.rewarded, rewards, 0.0)
        if not self.scale_rewards:
            return state, rewards

        def accumulate(running: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
            reward, ended = step
            running = rates.discount * running + reward
            return running * ~ended, running

        running, returns = jax.lax.scan(accumulate, state.running_returns, (rewards, seen.ended))
        samples = jnp.where(rates.begins_phase, 0, state.returns.samples)
        moments = state.returns._replace(samples=samples).including(returns)
        return state._replace(returns=moments, running_returns=running), moments.scale(rewards)
