"""The commands that users wait for, beside another checkout's: beside_release.py CHECKOUT [NAME…].

Each checkout first runs a command on one seed, so that the timed run finds its compiled code kept.
All of them take about half an hour.
"""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from measure import CHECKOUT, command_cost, print_header, print_row

from vemodels.experiments.summaries.statistics import interval

COMMANDS = {
    "cart-pole": "run cart-pole,distractors=24 --loss mle gaussian value-relevance --rank 7 "
    "--planner fvi --seeds 5",
    "gym": "run gym:CartPole-v1,distractors=8 --loss mle gaussian --rank full "
    "--transitions 20000 --seeds 1",
    "learn": "learn gym:Pendulum-v1 --steps 1000 --seeds 1",
    "figures": "figures --seeds 10",
}


def measure(source: Path, command: str) -> tuple[float, str]:
    """The CPU-seconds of a command whose last word is its number of seeds, and its returns."""
    *words, seeds = command.split()
    with TemporaryDirectory() as name:
        folder = Path(name)
        for out, count in ("first", 1), ("timed", seeds):
            options = "--out", folder / out, "--workers", 1, "--json"
            cost = command_cost(source, folder, *words, count, *options)
    rows = pd.DataFrame(json.loads(cost.output))
    returns = rows.groupby(["loss", "seed"])["value"].mean().groupby("loss")
    return cost.cpu_seconds, ", ".join(f"{loss} {interval(own)}" for loss, own in returns)


print_header("command", "CPU-seconds", "theirs", "ratio", "returns", "theirs")
for name in sys.argv[2:] or COMMANDS:
    ours, returns = measure(CHECKOUT, COMMANDS[name])
    theirs, their_returns = measure(Path(sys.argv[1]), COMMANDS[name])
    print_row(name, f"{ours:.0f}", f"{theirs:.0f}", f"{ours / theirs:.2f}", returns, their_returns)
