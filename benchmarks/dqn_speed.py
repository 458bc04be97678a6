"""Environment steps per CPU-second of double DQN, beside Stable-Baselines3's DQN.

Both have one tanh layer of 64, minibatches of 32, an update every 4 steps and the same schedule of
acting and learning. Where ours is compiled, both train on this Cart-pole. On the host both step
Gymnasium's CartPole-v1, one copy after another. A first run, which compiles, is timed apart.
It needs the `bench` extra: pip install ".[bench]" && python benchmarks/dqn_speed.py
"""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import gymnasium
import torch
from gymnasium.vector import SyncVectorEnv
from stable_baselines3 import DQN
from stable_baselines3.common.vec_env import DummyVecEnv

from vemodels.environments.tasks.cart_pole import CartPole
from vemodels.planners.dqn.q_learning import DQNSettings
from vemodels.planners.dqn.trainer import double_dqn

FAST = DQNSettings(steps=524_288)
STEP_BY_STEP = replace(FAST, steps=131_072, round_steps=4, copies=1)
PEER_STEPS = 8192


def cpu_seconds(run: Callable[[], object]) -> float:
    start = time.process_time()
    run()
    return time.process_time() - start


def peer_speed(make: Callable[[], gymnasium.Env], settings: DQNSettings) -> float:
    agent = DQN(
        "MlpPolicy",
        DummyVecEnv([make] * settings.copies),
        learning_rate=settings.learning_rate,
        buffer_size=settings.replay_size,
        learning_starts=0,
        batch_size=settings.batch_size,
        gamma=0.99,
        train_freq=settings.round_steps // settings.copies,
        gradient_steps=settings.round_steps // settings.update_every,
        target_update_interval=settings.target_every,
        exploration_initial_eps=settings.epsilon,
        exploration_final_eps=settings.epsilon,
        policy_kwargs={"net_arch": [settings.width], "activation_fn": torch.nn.Tanh},
        device="cpu",
        seed=0,
    )
    agent.learn(512)
    return PEER_STEPS / cpu_seconds(partial(agent.learn, PEER_STEPS))


def main() -> None:
    torch.set_num_threads(1)
    gym, on_host = partial(gymnasium.make, "CartPole-v1"), replace(FAST, steps=65_536)
    cases = [
        ("compiled", CartPole(), CartPole, FAST),
        ("compiled", CartPole(), CartPole, STEP_BY_STEP),
        ("on the host", gym(), gym, replace(on_host, copies=1)),
        ("on the host", SyncVectorEnv([gym] * FAST.copies), gym, on_host),
        ("Gymnasium's array version", gymnasium.make_vec("CartPole-v1", FAST.copies), gym, on_host),
    ]
    print("| environment | copies | steps a round | vemodels | SB3 | ratio | compiling (s) |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name, env, make, settings in cases:
        run = partial(double_dqn, env, settings=settings)
        first, second = cpu_seconds(run), cpu_seconds(run)
        ours, theirs = settings.steps / second, peer_speed(make, settings)
        print(
            f"| {name} | {settings.copies} | {settings.round_steps} | {ours:,.0f} "
            f"| {theirs:,.0f} | {ours / theirs:.0f}× | {first - second:.1f} |"
        )


if __name__ == "__main__":
    main()
