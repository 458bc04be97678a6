"""Past 65,530 memory regions XLA crashes, and each differently shaped fit maps more."""

import sys
from pathlib import Path

import jax
import pytest

from vemodels import LowRankModel, MLELoss
from vemodels._support import compiling
from vemodels.environments import collect

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The limit is Linux's.")


def regions():
    return Path("/proc/self/maps").read_bytes().count(b"\n")


@pytest.mark.slow
def test_a_loop_of_differently_shaped_fits_maps_no_more_and_more_memory(monkeypatch, random_mdp):
    def regions_after_fit(rank):
        LowRankModel(rank, max_steps=25).fit(collect(random_mdp(0, states=17), 200), MLELoss())
        return regions()

    before, limit = regions_after_fit(1), regions_after_fit(2)
    each_fit = limit - before
    assert each_fit > 10
    monkeypatch.setattr(compiling, "MAX_REGIONS", limit)
    monkeypatch.setattr(compiling, "_SECONDS_BETWEEN_COUNTS", 1e-6)
    assert max(map(regions_after_fit, range(3, 7))) < limit + 2 * each_fit


def test_compiled_code_is_dropped_only_when_memory_regions_run_short(monkeypatch):
    traces = []
    counted = jax.jit(lambda: traces.append(1))
    for most in 10**9, 10**9, 0:
        monkeypatch.setattr(compiling, "MAX_REGIONS", most)
        compiling.make_room_for_code()
        counted()
    assert len(traces) == 2
