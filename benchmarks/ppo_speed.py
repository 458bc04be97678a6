"""Environment steps per CPU-second of recurrent PPO on RockSample(11, 11), and its memory.

    python benchmarks/ppo_speed.py [folder of another version, such as a checkout of 0.1]

Each method trains in a process of its own, on one thread, with 64 hidden units, 32 copies,
rollouts of 128 steps and 4 epochs of 4 minibatches, as the start of a run of 2 million steps.
Acting and learning both count. The first update, which compiles, is timed apart. Another version
takes turns with this one, update by update, so that both meet the same load on the machine.
"""

import os
import subprocess
import sys
import time
from contextlib import ExitStack

import numpy as np
import psutil
from measure import print_header, print_row

METHODS = "rnn", "ld", "sf", "gvd", "memoryless"
UPDATES, UPDATE_STEPS = 20, 32 * 128


def train(method: str) -> None:
    """Print each update's seconds and the resident GB, and wait for a line before the next."""
    from vemodels.environments import RockSample
    from vemodels.planners import PPOSettings, recurrent_ppo

    def pause(done: int, total: int) -> None:
        nonlocal began
        print(time.process_time() - began, psutil.Process().memory_info().rss / 1e9, flush=True)
        if not sys.stdin.readline():
            sys.exit()
        began = time.process_time()

    settings = PPOSettings(steps=2_000_000, hidden=64, copies=32, rollout_steps=128)
    began = time.process_time()
    recurrent_ppo(RockSample(11, 11), method, settings=settings, progress=pause)


def take_turns(method: str, versions: list[dict[str, str]]) -> np.ndarray:
    """The seconds and the GB of each version's updates, [2, versions, 1 + UPDATES]."""
    command, pipe = [sys.executable, __file__, "--train", method], subprocess.PIPE
    with ExitStack() as stack:
        workers, lines = [], []
        for variables in versions:
            worker = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=variables, bufsize=0)
            workers.append(stack.enter_context(worker))
            lines.append([worker.stdout.readline().split()])
        for _ in range(UPDATES):
            for worker, printed in zip(workers, lines, strict=True):
                worker.stdin.write(b"\n")
                printed.append(worker.stdout.readline().split())
    return np.array(lines, float).transpose(2, 0, 1)


def main(others: list[str]) -> None:
    from vemodels.experiments.sweeps.cell import worker_variables

    ours = os.environ | worker_variables()
    versions = [ours, *(ours | {"PYTHONPATH": folder} for folder in others)]
    print_header("method", "version", "steps a second", "this version is", "compiling (s)", "GB")
    for method in METHODS:
        seconds, gigabytes = take_turns(method, versions)
        for name, times, sizes in zip(["this", *others], seconds, gigabytes, strict=True):
            low, ratio, high = np.quantile(times[1:] / seconds[0, 1:], [0.25, 0.5, 0.75])
            print_row(
                method,
                name,
                f"{UPDATE_STEPS / np.median(times[1:]):,.0f}",
                "" if name == "this" else f"{ratio:.2f}× (quartiles {low:.2f} to {high:.2f})",
                f"{times[0]:.1f}",
                f"{sizes.max():.2f}",
            )


if __name__ == "__main__":
    train(sys.argv[2]) if sys.argv[1:2] == ["--train"] else main(sys.argv[1:])
