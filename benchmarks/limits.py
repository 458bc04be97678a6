"""Each kind of size, from both sides of what fits under a cap of 4 GB. About 4 minutes.

A job must run or be refused, and never end in a traceback. `limits.py WORD` tries only the lines
that hold that word.
"""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
from measure import print_header, print_row

CAP = 4_000_000_000
ONE = "--seeds 1 --loss mle"
VECTORS = f"{ONE} --rank 2 --max-steps 2 --dqn-steps 2048"
PAIRS = [
    ("solve {}.map", 1400, 2000),
    (f"run catch {ONE} --rank full --transitions {{}}", 30_000_000, 100_000_000),
    (f"run catch {ONE} --max-steps 1 --transitions 2000 --rank {{}}", 30_000, 260_000),
    (
        f"run catch {ONE} ve --rank 2 --max-steps 1 --basis mine.py:zeros --basis-size {{}}",
        90_000,
        700_000,
    ),
    (f"run cart-pole,distractors=995 {VECTORS} --transitions {{}}", 70_000, 1_000_000),
    (f"run cart-pole {VECTORS} --transitions 999 --model-width {{}}", 1_500, 100_000),
    (
        f"run cart-pole {VECTORS} --transitions 999 --dqn-replay-size 1000000000 --dqn-steps {{}}",
        9999,
        10**9,
    ),
    ("solve t-maze,corridor={}", 1760, 1800),
    ("run catch --loss mle --rank full --transitions 99 --seeds {}", 100, 1_000_000_000),
]


def attempt(line, folder):
    with subprocess.Popen(
        [sys.executable, "-m", "vemodels", *line.split()],
        cwd=folder,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: psutil.Process().rlimit(psutil.RLIMIT_AS, (CAP, CAP)),
    ) as process:
        told = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    outcome = {0: "runs", 2: "refused"}.get(process.returncode, f"FAILS: {told[-300:]!r}")
    outcome += ", late" * ("ran out" in told)
    return outcome, f"{usage.ru_utime + usage.ru_stime:.0f}", f"{usage.ru_maxrss / 1e6:.1f}"


with TemporaryDirectory() as name:
    folder = Path(name)
    for side in PAIRS[0][1:]:
        (folder / f"{side}.map").write_text("G" + (("." * side + "\n") * side)[1:])
    (folder / "mine.py").write_text("import numpy\ndef zeros(size): return numpy.eye(250, size)")
    print_header("`vemodels …`", "outcome", "CPU-seconds", "GB")
    for pattern, *sizes in PAIRS:
        for line in map(pattern.format, sizes):
            if all(word in line for word in sys.argv[1:]):
                print_row(f"`{line}`", *attempt(line, folder))
