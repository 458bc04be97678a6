"""The latent learner's updates a second, beside its matrix products alone. About a minute.

The baseline runs every product of one update, at the same shapes, and nothing else.
`latent_speed.py acting` gives the share of a LunarLander run that is not updates. It needs Box2D.
"""

import os

os.environ.update(PJRT_NPROC="1", OPENBLAS_NUM_THREADS="1")

import statistics
import sys
import time
from functools import partial

import jax
import numpy as np
from jax.extend.core import subjaxprs
from measure import print_header, print_row

from vemodels import LatentModel
from vemodels.environments import collect, load
from vemodels.experiments import learn
from vemodels.models.latent import training as latent

UPDATES, TURNS = 250, 7
CASES = [("gym:CartPole-v1", 64), ("gym:CartPole-v1", 128), ("gym:Pendulum-v1", 128)]


def products(program):
    for equation in program.eqns:
        if equation.primitive is jax.lax.dot_general_p:
            yield equation.params["dimension_numbers"], [x.aval.shape for x in equation.invars]
    for inner in subjaxprs(program):
        yield from products(inner)


def only_the_products(fit):
    """A function that runs the products of as many updates as `fit` makes."""
    advance, calls = latent.advance, []
    latent.advance = lambda *given: calls.append(given) or advance(*given)
    fit()
    latent.advance = advance
    layouts, shapes = zip(*products(advance.trace(*calls[0]).jaxpr.jaxpr), strict=True)
    rng = np.random.default_rng(0)
    left, right = ([rng.random(x, np.float32) for x in side] for side in zip(*shapes, strict=True))

    @jax.jit
    def run(left, right):
        def multiply(left):
            return list(map(jax.lax.dot_general, left, right, layouts))

        def update(index, now):  # Changing one entry keeps XLA from lifting the products out.
            left = [x.at[(0,) * x.ndim].set(np.float32(1) * index) for x in now[0]]
            return left, multiply(left)

        return jax.lax.fori_loop(1, UPDATES, update, (left, multiply(left)))[1]

    return lambda: jax.block_until_ready(run(left, right))


def seconds(function):
    began = time.process_time()
    function()
    return time.process_time() - began


def time_updates():
    print_header("task", "width", "updates a second", "the products alone", "share of that limit")
    for task, width in CASES:
        blank = LatentModel(width=width, max_steps=UPDATES, supported=False, kept_states=0)
        fit = partial(blank.fit, collect(load(task), 2000))
        baseline = only_the_products(fit)
        baseline()
        turns = [(seconds(fit), seconds(baseline)) for _ in range(TURNS)]
        ours, limit = (UPDATES / statistics.median(each) for each in zip(*turns, strict=True))
        print_row(task, width, f"{ours:,.0f}", f"{limit:,.0f}", f"{ours / limit:.0%}")


def time_acting():
    """The first round compiles, so the clock starts after it."""
    update, updating, marks = latent.Trainer.update, [], []

    def timed_update(*given):
        began = time.process_time()
        updated = update(*given)
        updating.append(time.process_time() - began)
        return updated

    def mark(_):
        marks.append((time.process_time(), sum(updating)))

    latent.Trainer.update = timed_update
    learn("gym:LunarLander-v3", 40_000, model="latent", after_round=mark)
    whole, updates = np.subtract(marks[-1], marks[0])
    print(f"Of {whole:.0f} s, stepping the task and acting took {1 - updates / whole:.0%}.")


time_acting() if sys.argv[1:] == ["acting"] else time_updates()
