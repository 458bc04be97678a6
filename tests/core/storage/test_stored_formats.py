"""Every format has a stored file of each version, which must behave as it did when written."""

import json
import runpy
import shutil
from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
import pytest

from vemodels import ModelFree, Transitions, load, save
from vemodels.environments import evaluate, read_log
from vemodels.environments import load as load_task
from vemodels.experiments import Results
from vemodels.planners import greedy, learn_online
from vemodels.planners.online.checkpoints import load_checkpoint
from vemodels.planners.ppo import checkpoints
from vemodels.storage import archive

STORED = Path(__file__).parents[2] / "stored"
RECORDED = json.loads((STORED / "behaviour.json").read_text())
behaviour = runpy.run_path(STORED / "behaviour.py")["behaviour"]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*never logged", "ignore:.*reads rewards")
@pytest.mark.parametrize("name", RECORDED)
def test_a_stored_file_predicts_and_acts_as_it_did_in_its_release(name):
    found = behaviour(name)
    for key, expected in RECORDED[name].items():
        if np.asarray(expected).dtype.kind == "f":
            np.testing.assert_allclose(found[key], expected, 1e-4, 1e-5, err_msg=key)
        else:
            assert found[key] == expected, key


def test_every_stored_file_has_its_behaviour_recorded():
    files = [*STORED.rglob("*.npz"), *STORED.glob("*.parquet")]
    names = {
        str(path.relative_to(STORED))
        for path in files
        if not str(path.relative_to(STORED)).startswith(("ppo-", "online-"))
    }
    assert names == set(RECORDED)


def test_every_kind_of_archive_is_stored_at_its_present_version():
    headers = [json.loads(np.load(path)["header"].tobytes()) for path in STORED.glob("*.npz")]
    # An archive may hold another, as a policy holds its model.
    for header in headers:
        headers += [part for part in header.values() if isinstance(part, dict)]
    present = {(kind, archive._format(kind).version) for kind in archive.KINDS}
    present.add(("PPO checkpoint", checkpoints.FORMAT_VERSION))
    assert present - {(header.get("kind"), header.get("version")) for header in headers} == set()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["online-v1", "online-v2"])
def test_a_stored_run_of_online_learning_continues(tmp_path, name):
    for suffix in ".npz", ".steps":
        shutil.copy(STORED / f"{name}{suffix}", tmp_path)
    env, model = gymnasium.make("CartPole-v1"), ModelFree(2, width=4, max_steps=30)
    last = learn_online(env, model, None, greedy, 60, rounds=3, checkpoint=tmp_path / f"{name}.npz")
    first = load_checkpoint(STORED / f"{name}.npz")
    assert (first.step, last.steps, len(last.agents)) == (20, 60, 3)
    np.testing.assert_array_equal(read_log(tmp_path / f"{name}.steps").states, last.data.states)
    np.testing.assert_allclose(
        last.data.states[0], [0.00689, 0.035859, -0.033534, -0.01697], atol=1e-6
    )


@pytest.mark.slow
def test_an_old_model_of_images_goes_on_uncentred_and_a_new_one_is_centred(tmp_path):
    old = load(STORED / "latent-images-v1.npz")
    images = np.random.default_rng(0).integers(256, size=(5, 4, 4, 1), dtype=np.uint8)
    data = Transitions(images[:4], [0, 1] * 2, [0, 1] * 2, images[1:], num_actions=2, discount=0.9)
    blank = replace(old, max_steps=1, kept_states=0)
    save(blank.fit(data, start=old), tmp_path / "model")
    continued = load(tmp_path / "model")
    assert continued.state.adam.moments.count == old.state.adam.moments.count + 1
    np.testing.assert_allclose(continued.encode(images), old.encode(images), atol=0.05)

    world, seen = old.world, old.world.standardised(images)
    plain, centred = (
        np.asarray(world.run(networks.features, *seen))[:, :-1].reshape(5, -1, 16)
        for networks in (continued.world.networks, blank._blank(data, None).networks)
    )
    means = plain.mean(1, keepdims=True)
    np.testing.assert_allclose(centred, np.hstack([plain - means, means]), atol=1e-5)


@pytest.mark.parametrize(
    ("folder", "said", "figure"),
    [
        ("improve-v1", "a value of about 14.58 (13 to 16.17)", "estimates"),
        ("learn-v1", "after 1,500 real steps", "learning-curves"),
        ("markov-v1", "The last 2 steps give at least 90%", "markov-test"),
        ("memory-log-v1", "about as well as any has 2 states", "gain-vs-memory"),
    ],
)
def test_each_commands_own_details_are_still_summarised_and_drawn(folder, said, figure):
    results = Results.load(STORED / folder)
    assert said in " ".join(results.summary().remarks)
    assert list(results.figures()) == [figure]


def test_what_a_stored_cell_kept_opens_by_its_rows_paths():
    (row,) = Results.load(STORED / "learn-v1").rows
    policy, model = (
        load(STORED / "learn-v1" / row[f"{name}_file"]) for name in ("policy", "model")
    )
    assert model.record.settings["transitions"] == row["steps"]
    played = evaluate(load_task(row["env"]), policy, 1)
    assert played.discounted_value == pytest.approx(row["discounted_value"])
