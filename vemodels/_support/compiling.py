"""Entering compiled code, and compiling it quickly."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial

MAX_REGIONS = 40_000
"""Each compiled kernel maps memory, and past Linux's usual 65,530 regions XLA crashes."""
_REGIONS = Path("/proc/self/maps")
_SECONDS_BETWEEN_COUNTS = 2


def _enter(*, x64: bool) -> AbstractContextManager[Any]:
    _make_room_once_in(time.monotonic() // _SECONDS_BETWEEN_COUNTS)
    return jax.enable_x64(x64) if jax.default_backend() == "cpu" else _on_accelerator(x64)


float32 = partial(_enter, x64=False)
"""The context for training and acting, whatever precision the user has chosen."""
float64 = partial(_enter, x64=True)
"""The context for exact quantities. Enter either one outside any transformation."""


@contextmanager
def _on_accelerator(x64: bool) -> Iterator[None]:
    """By default a GPU rounds the inputs of a float32 product to 11 bits (TF32). Planning can
    multiply that error by 1 / (1 − γ)."""
    with jax.default_matmul_precision("highest"), jax.enable_x64(x64):
        yield


@lru_cache(1)
def _make_room_once_in(period: float) -> None:
    """Check once in each period, since counting the regions can take as long as a small fit."""
    make_room_for_code()


def make_room_for_code() -> None:
    """Drop all compiled code if it maps too many regions. What is still needed compiles again."""
    if _REGIONS.exists() and _REGIONS.read_bytes().count(b"\n") > MAX_REGIONS:
        jax.clear_caches()


# LLVM's higher levels unroll the small kernels of a recurrent step. At level 1 an update compiles
# in half the time, and runs a little faster too.
_OPTIONS: dict[str, Any] = {"xla_backend_optimization_level": 1}
# XLA's older CPU code generator halves that time again. An unknown option is an error, so this
# one goes only to the release that is known to have it.
if jax.__version_info__[:2] == (0, 10):
    _OPTIONS["xla_cpu_use_fusion_emitters"] = False

jit: Any = partial(jax.jit, compiler_options=_OPTIONS)
"""`jax.jit` for code that runs briefly or has only small kernels. Large matrix products run slower
with it, and it cannot be called from other compiled code."""

jit_for_long_runs: Any = partial(
    jax.jit,
    compiler_options={"xla_backend_optimization_level": 1, "xla_cpu_prefer_vector_width": 512},
)
"""`jax.jit` for the hot loops of small networks. It keeps the newer code generator, which
vectorises more. At level 1, the activations of a narrow layer run twice as fast."""


def as_argument(thing: Any) -> Callable[[], Any]:
    """A function that returns a loss or a memory, and that compiled code can be given.

    One that is a pytree of arrays, as ours are, shares its compiled code with equal ones. Any
    other may have changed since its last use in ways that no comparison sees, so it shares none.
    """
    if all(isinstance(leaf, np.ndarray | jax.Array) for leaf in jax.tree.leaves(thing)):
        return Partial(_itself, thing)
    return Partial(partial(_itself, thing))


def _itself(thing: Any) -> Any:
    return thing
