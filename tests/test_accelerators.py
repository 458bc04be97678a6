"""What changes on an accelerator, shown with a stand-in for one."""

from types import SimpleNamespace

import jax
import pytest

from vemodels import InputError, LatentModel
from vemodels._support import compiling, footprint
from vemodels.environments import collect, load
from vemodels.models.latent import training as latent


@pytest.mark.parametrize("enter", [compiling.float32, compiling.float64])
def test_products_are_not_rounded_to_tf32(enter, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    with enter():
        assert "HIGHEST" in str(jax.make_jaxpr(lambda x: x @ x)(jax.numpy.eye(2)))
        assert jax.config.jax_enable_x64 == (enter is compiling.float64)
    assert jax.config.jax_default_matmul_precision is None


def test_a_network_must_fit_on_the_device_but_a_log_need_not(monkeypatch):
    memory = {"bytes_limit": 10**9, "bytes_in_use": 8 * 10**8}
    monkeypatch.setattr(
        jax, "local_devices", lambda: [SimpleNamespace(memory_stats=lambda: memory)]
    )
    with pytest.raises(InputError, match=r"0\.3 GB of the accelerator's memory, and 0\.2 GB"):
        footprint.check_network(10**7, 0)
    footprint.check_transitions(5 * 10**6, 1)


@pytest.mark.parametrize("task", ["gym:CartPole-v1", "gym:Pendulum-v1"])
def test_a_chunk_of_latent_updates_is_one_program_that_never_calls_the_host(task, monkeypatch):
    advance, programs = latent.advance, []

    def traced(state, *given):
        programs.append(advance.trace(state, *given).lower().as_text())
        return state, 0.0

    monkeypatch.setattr(latent, "advance", traced)
    LatentModel(2, width=8, max_steps=25, kept_states=0).fit(collect(load(task), 50))
    (program,) = programs
    assert "stablehlo.while" in program
    assert not any(word in program for word in ("callback", "stablehlo.send", "infeed"))
