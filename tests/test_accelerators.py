"""What changes on an accelerator, shown with a stand-in for one."""

from types import SimpleNamespace

import jax
import pytest

from vemodels import InputError
from vemodels._support import compiling, footprint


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
