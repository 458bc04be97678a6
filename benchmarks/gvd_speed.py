"""The cost of a GVD gradient step, and of reading a large file. Prints Markdown tables.

    taskset -c 0 python benchmarks/gvd_speed.py [TagAvoid.pomdp]

A step is Adam on the GVD of one-hot z and the reward, in float64, as `learn_memory` takes it.
"""

import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vemodels.environments.tasks.small_pomdps import TMaze
from vemodels.gvd import Norm, Process, memory_search, random_policy
from vemodels.gvd.memory_search import CHUNK, MemoryLoss

OURS = MemoryLoss(general=True, norm=Norm(), squared=False)
SIZES = [(5, 2), (5, 4), (5, 8), (10, 2), (20, 2), (50, 2), (50, 4)]
MOST_DENSE_PAIRS = 210

READ = """
import sys, time
from vemodels.environments.readers.cassandra.reader import read_pomdp
began = time.process_time()
mdp = read_pomdp(sys.argv[1]).mdp
seconds = time.process_time() - began
# Linux's own high-water mark: getrusage would report that of the parent process.
status = dict(line.split(":", 1) for line in open("/proc/self/status"))
peak = 1024 * int(status["VmHWM"].split()[0])
print(f"| {mdp.num_states} | {seconds:.2f} | {time.process_time():.2f} | {peak / 1e6:.0f} |")
"""


def dense(
    logits: Array, step: Array, process: Process, policy: Array, discounts: Array, scale: Array
) -> Array:
    """The baseline: the same GVD, written plainly as one Markov chain on triples (s, o, m)."""
    transitions, emissions, rewards, start, discount = process
    memory = jax.nn.softmax(logits)
    states, observations, slots = *emissions.shape, memory.shape[-1]
    size = states * observations * slots
    policy = policy.reshape(observations, slots, -1)
    steps = jnp.einsum("oma,ast,tp,aomn->somtpn", policy, transitions, emissions, memory)
    steps = steps.reshape(size, size)
    shows = jnp.tile(jnp.eye(observations * slots), (states, 1))
    first = jnp.einsum("s,so,m->som", start, emissions, jnp.eye(slots)[0]).ravel()
    visits = jnp.linalg.solve(jnp.eye(size) - discount * steps.T, first)
    occupancy = visits @ shows
    beliefs = (visits[:, None] * shows / occupancy).T
    paid = jnp.einsum("oma,as->som", policy, rewards).reshape(size, 1) * scale
    cumulants = jnp.hstack([shows, paid])
    onward = (shows @ jnp.repeat(discounts[step, 0], slots))[:, None] * steps
    true = beliefs @ jnp.linalg.solve(jnp.eye(size) - onward, cumulants)
    effective = jnp.eye(len(beliefs)) - beliefs @ onward @ shows
    gap = true - jnp.linalg.solve(effective, beliefs @ cumulants)
    return jnp.sqrt(occupancy @ jnp.square(gap).sum(1) / occupancy.sum())


def time_steps(loss: Any, corridor: int, slots: int) -> tuple[float, np.ndarray]:
    """Microseconds a step after compiling, and the logits after three steps."""
    pomdp, rng = TMaze(corridor).pomdp, np.random.default_rng(0)
    state = memory_search.begin(rng.normal(0, 0.5, (4, 5, slots, slots)))
    policy = np.repeat(random_policy(pomdp), slots, axis=0)
    given = Process.of(pomdp), policy, rng.uniform(0.8, 0.99, (CHUNK, 1, 5)), 0.25

    def run(count: int) -> np.ndarray:
        moved = memory_search.descend(loss, state, count, 0.01, 0.999, *given)
        return np.asarray(moved[0])

    logits = run(3)
    count = int(np.clip(0.1 / seconds(lambda: run(1)), 5, CHUNK))
    return 1e6 * min(seconds(lambda: run(count)) for _ in range(5)) / count, logits


def seconds(call: Callable[[], object]) -> float:
    began = time.process_time()
    call()
    return time.process_time() - began


def main() -> None:
    print("| corridor | memory states | S·M | step (µs) | dense baseline (µs) | ratio |")
    print("|---|---|---|---|---|---|")
    for corridor, slots in SIZES:
        pairs = TMaze(corridor).pomdp.num_states * slots
        with jax.enable_x64():
            ours, logits = time_steps(OURS, corridor, slots)
            baseline = " | "
            if pairs <= MOST_DENSE_PAIRS:
                theirs, their_logits = time_steps(dense, corridor, slots)
                np.testing.assert_allclose(logits, their_logits, atol=1e-6)
                baseline = f"{theirs:,.0f} | {theirs / ours:.0f}×"
        print(f"| {corridor} | {slots} | {pairs} | {ours:,.0f} | {baseline} |", flush=True)

    for path in sys.argv[1:]:
        print(f"\nReading {path}, in a process of its own:\n")
        print("| states | reading (s) | with imports (s) | peak memory (MB) |\n|---|---|---|---|")
        read = subprocess.run(
            [sys.executable, "-c", READ, path], check=True, stdout=subprocess.PIPE
        )
        print(read.stdout.decode(), end="")


if __name__ == "__main__":
    main()
