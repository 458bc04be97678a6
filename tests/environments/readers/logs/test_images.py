import warnings
from pathlib import Path

import gymnasium
import numpy as np
import pytest

from vemodels import InputError, Transitions, VemodelsWarning
from vemodels.environments import Catch, collect, read_log, write_log

# Every .npz in that folder is a model or a policy, and a reader goes by the contents anyway.
STORED = Path(__file__).parents[3] / "stored" / "log-images-v1.zip"


@pytest.fixture
def data():
    return collect(Catch(pixels=True, background=True), 20)


def assert_same_images(first, second):
    np.testing.assert_array_equal(first.observed(), second.observed(), strict=True)
    np.testing.assert_array_equal(first.observed_next(), second.observed_next(), strict=True)
    for name in "actions", "rewards", "terminated", "episodes":
        np.testing.assert_array_equal(getattr(first, name), getattr(second, name))


def test_images_come_back_from_an_npz_and_from_the_first_version(data, tmp_path):
    write_log(data, tmp_path / "log.npz")
    for path in tmp_path / "log.npz", STORED:
        back = read_log(path, discount=0.5)
        assert_same_images(back, data)
        assert (back.spaces, back.discount) == (data.spaces, 0.5)
    assert (tmp_path / "log.npz").stat().st_size < 1.5 * data.observed().nbytes


def test_an_npz_holds_a_table_too(tmp_path):
    data = collect(gymnasium.make("Blackjack-v1"), 20)
    write_log(data, tmp_path / "log.npz")
    assert_same_images(read_log(tmp_path / "log.npz"), data)


def test_columns_flatten_small_images_with_a_note_and_refuse_large_ones(data, tmp_path):
    with pytest.warns(VemodelsWarning, match=r"\.npz instead"):
        write_log(data, tmp_path / "log.parquet")
    np.testing.assert_array_equal(read_log(tmp_path / "log.parquet").states, data.states)
    frames = np.zeros((1, 40, 40), np.uint8)
    large = Transitions(frames, [0], [1], frames, num_actions=2, discount=0.9)
    with pytest.raises(InputError, match=r"\.npz instead"):
        write_log(large, tmp_path / "log.csv")


@pytest.mark.parametrize("has_next", [True, False])
def test_a_users_own_arrays_of_images_stay_images(data, has_next, tmp_path):
    data = data[:18]
    arrays = {"observations": data.observed(), "actions": data.actions, "rewards": data.rewards}
    arrays |= {"next_observations": data.observed_next()} if has_next else {}
    np.savez(tmp_path / "own.npz", terminals=data.terminated, **arrays)
    with warnings.catch_warnings(action="ignore"):
        back = read_log(tmp_path / "own.npz")
    np.testing.assert_array_equal(back.observed(), data.observed(), strict=True)
    rows = ~data.terminated | has_next
    np.testing.assert_array_equal(back.observed_next(rows), data.observed_next(rows))
    assert back.episodes.tolist() == data.episodes.tolist()


def test_a_damaged_archive_is_named(data, tmp_path):
    write_log(data, tmp_path / "log.npz")
    stored = dict(np.load(tmp_path / "log.npz"))
    np.savez(tmp_path / "log.npz", **stored | {"frames_0": stored["frames_0"][:3]})
    with pytest.raises(InputError, match="damaged"):
        read_log(tmp_path / "log.npz")
