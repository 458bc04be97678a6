"""The PPO learner: choosing actions, and learning from a rollout. It never touches a task."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp
import optax
from jax import Array

from vemodels._support.compiling import jit
from vemodels.environments.rollout import Experience
from vemodels.gvd import sampled
from vemodels.planners.ppo.network import AgentNetwork, Carry, Probes, Rates

_CLIP_LIMIT = 10.0  # In standard deviations. A first reward after many zeros would be far larger.
LOSSES = "critic_loss", "successor_loss", "discrepancy_loss"

_ADAM = optax.scale_by_adam(eps=1e-5)


class Moments(NamedTuple):
    """Running means and variances, to keep observations and rewards near unit size."""

    samples: Array
    mean: Array
    variance: Array

    @classmethod
    def blank(cls, *shape: int) -> "Moments":
        return cls(*(jnp.full(s, x, "float32") for s, x in [((), 0), (shape, 0), (shape, 1)]))

    def by_name(self) -> dict[str, Array]:
        """The fields under the names that archives give them."""
        return {"samples": self.samples, "mean": self.mean, "variance": self.variance}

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
    states: Array  # The network's state as it chose each action, [T, C, H].


class Targets(NamedTuple):
    """What the epochs of an update hold fixed, [T, C, ...]."""

    observations: Array
    actions: Array
    ended: Array
    log_densities: Array
    advantages: Array
    returns: dict[str, Array]


@dataclass(frozen=True, kw_only=True)
class Learner:
    """The settings that fix what is compiled. `Rates` holds the others."""

    network: AgentNetwork
    copies: int
    observation_discounts: bool
    scale_rewards: bool
    standardize: bool
    projects: bool = True

    @partial(jit, static_argnums=0)
    def init(self, network_key: Array, probe_key: Array) -> LearnerState:
        params, size = self.network.init(network_key), self.network.observation_size
        projection_key, direction_key = jax.random.split(probe_key)
        projection = sampled.sparse_projection(projection_key, size, self.network.features)
        probes = Probes(
            projection if self.projects else jnp.eye(size),
            jax.random.normal(direction_key, (size,)) if self.observation_discounts else None,
        )
        moments = Moments.blank(size), Moments.blank()
        return LearnerState(params, _ADAM.init(params), probes, *moments, jnp.zeros(self.copies))

    def act(
        self, state: LearnerState, before: Carry, observations: Array, noise: Array
    ) -> tuple[Carry, Array]:
        """An action for each copy. Call `forget` on the carry after the task has stepped."""
        return self.network.act(state.params, before, self._inputs(state, observations), noise)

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
        over_copies = jax.vmap(sampled.lambda_returns, 1, 1)
        over_heads = jax.vmap(over_copies, (None, None, 2, 2), 2)
        returns = {}
        for heads in network.method.heads:
            cumulants, discounts = heads.signal(seen, state.probes, rates)
            lambdas = jnp.stack(rates.lambdas[: heads.count]) * ~seen.truncated[..., None]
            returns[heads.name] = over_heads(
                cumulants, discounts * ~seen.terminated, following[heads.name], lambdas
            )
        critic = network.method.critic.name
        surprises = returns[critic] - predictions[critic]
        policy = network.policy(params, rollout.states)
        return Targets(
            seen.observations,
            seen.actions,
            seen.terminated | seen.truncated,
            network.distribution.log_density(policy, seen.actions),
            surprises[..., 0, 0],
            returns,
        )

    def loss(
        self, params: hk.Params, first: Carry, batch: Targets, rates: Rates
    ) -> tuple[Array, Array]:
        """PPO's clipped objective and entropy, and each head's regression and discrepancy.

        It also returns the unweighted `LOSSES`, with NaN for those that the method lacks.
        """
        network, distribution = self.network, self.network.distribution
        states = network.replay(params, first, batch.observations, batch.actions, batch.ended)
        policy = network.policy(params, states)
        ratios = jnp.exp(distribution.log_density(policy, batch.actions) - batch.log_densities)
        advantages = batch.advantages - batch.advantages.mean()
        advantages /= jnp.where(rates.scale_advantages, advantages.std() + 1e-8, 1)
        clipped = jnp.clip(ratios, 1 - rates.clip, 1 + rates.clip)
        gains = jnp.minimum(ratios * advantages, clipped * advantages)
        objective = gains + rates.entropy_weight * distribution.entropy(policy)
        loss = -objective.mean() * rates.rewarded

        predictions, errors, gap = network.predictions(params, states), [], jnp.array(jnp.nan)
        for heads in network.method.heads:
            values = predictions[heads.name]
            errors.append(sampled.successor_loss(values, batch.returns[heads.name]))
            loss += heads.weight(rates) * errors[-1]
            # `sf` logs the discrepancy without minimising it, for comparison with `gvd`.
            gap = sampled.discrepancy_loss(values) if heads.count == 2 else gap
            if heads.discrepancy:
                loss += rates.discrepancy_weight * gap
        successor_error = errors[1] if network.method.successors else jnp.nan
        return loss, jnp.array([errors[0], successor_error, gap])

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
        rewards = jnp.where(rates.rewarded, seen.rewards, 0.0)
        if not self.scale_rewards:
            return state, rewards

        def accumulate(running: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
            reward, ended = step
            running = rates.discount * running + reward
            return running * ~ended, running

        steps = rewards, seen.terminated | seen.truncated
        running, returns = jax.lax.scan(accumulate, state.running_returns, steps)
        earlier = state.returns._replace(
            samples=jnp.where(rates.begins_phase, 0, state.returns.samples)
        )
        moments = earlier.including(returns)
        return state._replace(returns=moments, running_returns=running), moments.scale(rewards)
