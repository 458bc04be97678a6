import errno
import json
import os
from pathlib import Path

import numpy as np
import pytest

from vemodels import (
    InputError,
    LowRankModel,
    Memory,
    MLELoss,
    NeuralModel,
    Spaces,
    World,
    load,
    register_format,
    save,
)
from vemodels.environments import collect
from vemodels.experiments import Results
from vemodels.planners import value_iteration
from vemodels.storage import archive

# Written by format version 1. They must open for ever, so never write them again.
STORED = Path(__file__).parents[2] / "stored"
EXPECTED = json.loads((STORED / "expected.json").read_text())
MEMORY = Memory([[[[0.25, 0.75], [1, 0]]]])


@pytest.mark.parametrize("name", ["low-rank-v1.npz", "full-rank-v1.npz"])
def test_stored_tabular_models_open(name):
    model = load(STORED / name)
    assert model.labels.actions == ("run", "repair")
    assert (model.discount, model.record.settings["log"]) == (0.9, "machine.csv")
    np.testing.assert_allclose(value_iteration(model).values, EXPECTED[name])


def test_the_stored_neural_model_memory_and_results_open():
    states, rewards = load(STORED / "neural-v1.npz").predict([[0.1, 0.2, 0, 1, -0.3]], [2])
    np.testing.assert_allclose([*states[0], *rewards], EXPECTED["neural-v1.npz"], atol=1e-5)
    assert np.array_equal(load(STORED / "memory-v1.npz").updates, MEMORY.updates)
    results = Results.load(STORED / "results-v1")
    assert [(row["rank"], row["value"]) for row in results.rows] == list(
        map(tuple, EXPECTED["results-v1"])
    )


@pytest.mark.parametrize("rank", [2, "full"])
def test_a_tabular_model_comes_back_whole_from_exactly_the_path_given(tmp_path, random_mdp, rank):
    model = LowRankModel(rank, max_steps=60).fit(collect(random_mdp(0, ends=True), 30), MLELoss())
    save(model, tmp_path / "my.model")
    assert [path.name for path in tmp_path.iterdir()] == ["my.model"]
    again = load(tmp_path / "my.model")
    assert (repr(again), again.record, again.discount) == (repr(model), model.record, 0.9)
    for name in "rewards", "continuation", "allowed":
        assert np.array_equal(getattr(again, name), getattr(model, name))
    np.testing.assert_allclose(again.expect(np.eye(6)), model.expect(np.eye(6)), rtol=1e-15)


def test_a_neural_model_comes_back_whole(tmp_path):
    model = load(STORED / "neural-v1.npz")
    save(model, tmp_path / "copy")
    again = load(tmp_path / "copy")
    assert (repr(again), again.record) == (repr(model), model.record)
    assert all(map(np.array_equal, again.matrices, model.matrices))


def test_a_failed_save_keeps_the_earlier_file(tmp_path, monkeypatch):
    save(MEMORY, tmp_path / "memory")

    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        save(Memory([[[[1.0]]]]), tmp_path / "memory")
    assert load(tmp_path / "memory").num_states == 2
    assert len(list(tmp_path.iterdir())) == 1


def test_a_file_cut_off_anywhere_is_refused(tmp_path):
    whole = (STORED / "low-rank-v1.npz").read_bytes()
    for length in range(0, len(whole), 97):
        (tmp_path / "cut").write_bytes(whole[:length])
        with pytest.raises(InputError, match="cut off"):
            load(tmp_path / "cut")


@pytest.mark.parametrize(
    ("header", "arrays", "cause"),
    [
        ({"version": 99}, {}, "format version 99.* Upgrade vemodels"),
        ({"format": "other"}, {}, "not a model, memory or policy that vemodels saved"),
        ({}, {"header": np.arange(3)}, "not a model, memory or policy that vemodels saved"),
        ({}, {"D": np.array([{}])}, "plain arrays"),
        ({}, {"K": np.ones((2, 2, 4))}, "damaged"),
        ({"labels": [["a"], ["b"]]}, {}, "damaged"),
    ],
)
def test_newer_foreign_and_damaged_files_are_refused(tmp_path, header, arrays, cause):
    with np.load(STORED / "low-rank-v1.npz") as file:
        contents = dict(file)
    text = json.dumps(json.loads(contents["header"].tobytes()) | header).encode()
    np.savez(tmp_path / "x.npz", **contents | {"header": np.frombuffer(text, np.uint8)} | arrays)
    with pytest.raises(InputError, match=cause):
        load(tmp_path / "x.npz")


@pytest.mark.parametrize("thing", [LowRankModel(2), NeuralModel(rank=2), "text"])
def test_only_fitted_models_and_memories_are_saved(tmp_path, thing):
    with pytest.raises(InputError, match=r"not fitted|thing to save"):
        save(thing, tmp_path / "model")


def test_a_users_own_world_asks_for_its_code(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "registered", {})

    @register_format("mine")
    class Mine(World):
        def step(self, key, states, actions):
            return states, actions, 1

    save(Mine(spaces=Spaces(1, 2, vectors=True)), tmp_path / "mine.npz")
    assert type(load(tmp_path / "mine.npz")) is Mine
    archive.registered.clear()
    with pytest.raises(InputError, match="kind 'mine', which is not registered"):
        load(tmp_path / "mine.npz")
