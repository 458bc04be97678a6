"""How much sooner the fast protocol reaches the paper protocol's training loss. About 5 minutes.

Catch, rank 25, 40 polytope values. Both protocols get the same data, basis and initial logits.
Each is charged until its loss is within 1% of the paper protocol's final loss.
Each call is timed in CPU seconds on one thread, and compiling is given apart.
"""

import os

os.environ.update(PJRT_NPROC="1", OPENBLAS_NUM_THREADS="1")

import statistics
import sys
import time

from measure import print_header, print_row

from vemodels import LowRankModel, MLELoss, VELoss, polytope_basis
from vemodels.environments import Catch, collect

CHECK_EVERY = 10_000


def timed(loss, **training):
    began = time.process_time()
    record = LowRankModel(25, **training).fit(data, loss, seed=seed).record
    return record, time.process_time() - began


def compile_seconds(loss, **training):
    cold, warm = (timed(loss, max_steps=1, **training)[1] for _ in range(2))
    return cold - warm


seed = int(sys.argv[1]) if len(sys.argv) > 1 else 0
env = Catch()
data = collect(env, 1_000_000, seed=seed)
losses = {"MLE": MLELoss(), "VE": VELoss(polytope_basis(env.mdp, 40, seed=seed))}
began = time.process_time()
distinct = data.empirical.counts.nnz
counting = time.process_time() - began
print(f"Counting the log into {distinct} distinct transitions, once for all fits: {counting:.3f} s")

print_header(
    "loss",
    "paper: loss",
    "paper: time",
    "paper: time to within 1%",
    "fast: steps to within 1%",
    "fast: time",
    "sooner by",
    "fast, to its end: loss, time",
    "compiling: paper, fast",
)
for name, loss in losses.items():
    compiling = compile_seconds(loss), compile_seconds(loss, batch_size=32)
    paper, paper_seconds = timed(loss, batch_size=32, check_every=CHECK_EVERY)
    enough = next(step for step, found in paper.history if found <= 1.01 * paper.loss)
    paper_enough = paper_seconds * enough / paper.steps
    whole, whole_seconds = timed(loss)
    # The default fit, cut short at each length in turn.
    for steps in range(1, whole.steps + 1):
        if timed(loss, max_steps=steps)[0].loss <= 1.01 * paper.loss:
            seconds = statistics.median(timed(loss, max_steps=steps)[1] for _ in range(21))
            fast = steps, f"{1000 * seconds:.1f} ms", f"{paper_enough / seconds:,.0f} times"
            break
    else:
        fast = "never", "", ""
    print_row(
        name,
        f"{paper.loss:.5g}",
        f"{paper_seconds:.0f} s",
        f"{paper_enough:.0f} s",
        *fast,
        f"{whole.loss:.5g}, {1000 * whole_seconds:.0f} ms",
        f"{compiling[1]:.1f} s, {compiling[0]:.1f} s",
    )
