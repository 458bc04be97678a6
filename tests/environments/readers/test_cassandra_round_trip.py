"""Random files in every syntactic form, against dense arrays written by the same statements."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from vemodels.environments.readers.cassandra.reader import read_pomdp


class RandomFile:
    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.is_mdp = rng.random() < 0.3
        self.sizes = {"actions": rng.integers(1, 4), "states": rng.integers(1, 5)}
        if not self.is_mdp:
            self.sizes["observations"] = rng.integers(1, 5)
        stems = ["start-", "T_", "uniform", "é", "R"]
        self.names = {
            axis: [f"{rng.choice(stems)}{i}" for i in range(size)] if rng.random() < 0.6 else None
            for axis, size in self.sizes.items()
        }
        seen = [] if self.is_mdp else ["observations"]
        self.axes = {"T": ["actions", "states", "states"]}
        self.axes |= {"R": [*self.axes["T"], *seen]}
        self.axes |= {"O": ["actions", "states", *seen]} if seen else {}
        self.tables = {n: np.zeros([self.sizes[a] for a in axes]) for n, axes in self.axes.items()}
        self.sign = rng.choice([1, -1])
        self.words = self.preamble()
        for name in rng.choice(list(self.tables), rng.integers(12)):
            self.overwrite(name)
        for name in sorted(self.tables.keys() - {"R"}):
            self.mend_rows(name)

    def text(self):
        gaps = [" ", "\n", "\r\n", "\t ", " # T: 0 identity\n"]
        pieces = []
        for word, following in zip(self.words, [*self.words[1:], ""], strict=True):
            tight = ":" in (word, following) and self.rng.random() < 0.5
            pieces += [word, "" if tight else self.rng.choice(gaps)]
        return "".join(pieces)

    def preamble(self):
        statements = [["discount", ":", "0.9"], self.start_statement()]
        statements.append(["values", ":", "cost" if self.sign < 0 else "reward"])
        statements += [[a, ":", *(self.names[a] or [str(n)])] for a, n in self.sizes.items()]
        return [word for i in self.rng.permutation(len(statements)) for word in statements[i]]

    def start_statement(self):
        count = self.sizes["states"]
        self.start = np.full(count, 1 / count)
        form = self.rng.choice(["absent", "uniform", "vector", "state", "include", "exclude"])
        if form == "absent" or (form == "exclude" and count == 1):
            return []
        if form == "uniform":
            return ["start", ":", "uniform"]
        if form == "vector":
            self.start = self.distributions([count])
            return ["start", ":", *self.numbers(self.start)]
        chosen = self.rng.permutation(count)[: 1 if form == "state" else max(1, count // 2)]
        inside = np.isin(np.arange(count), chosen, invert=form == "exclude")
        self.start = inside / inside.sum()
        opening = ["start"] if form == "state" else ["start", form]
        return [*opening, ":", *(self.refer("states", state) for state in chosen)]

    def overwrite(self, name):
        rng, axes, table = self.rng, self.axes[name], self.tables[name]
        depth = rng.integers(len(axes) - 2, len(axes) + 1)
        where = [None if rng.random() < 0.4 else rng.integers(n) for n in table.shape[:depth]]
        shape = table.shape[depth:]
        if name == "R" or not shape:
            value = (rng.normal if name == "R" else rng.random)(size=shape) * (rng.random() < 0.8)
            before = [[], [":"], [":", "*"]][rng.integers(3 if self.is_mdp and name == "R" else 2)]
            self.write(name, where, value, [*(() if shape else before), *self.numbers(value)])
            return
        forms = {"uniform": 1 / shape[-1], "numbers": self.distributions(shape)}
        if len(shape) == 2 and shape[0] == shape[1]:
            forms["identity"] = np.eye(shape[0])
        if len(shape) == 1 and name == "T":
            forms["reset"] = self.start
        form = rng.choice(list(forms))
        words = self.numbers(forms[form]) if form == "numbers" else [form]
        self.write(name, where, forms[form], words)

    def mend_rows(self, name):
        table = self.tables[name]
        for row in np.argwhere(np.abs(table.sum(-1) - 1) > 1e-12):
            for column, value in enumerate(self.distributions(table.shape[-1:])):
                if value != table[*row, column]:
                    self.write(name, [*row, column], value, self.numbers(value))

    def write(self, name, where, value, words):
        self.tables[name][tuple(slice(None) if i is None else i for i in where)] = value
        self.words.append(name)
        for axis, index in zip(self.axes[name], where, strict=False):
            self.words += [":", "*" if index is None else self.refer(axis, index)]
        self.words += words

    def refer(self, axis, index):
        by_name = self.names[axis] and self.rng.random() < 0.7
        return self.names[axis][index] if by_name else str(index)

    def distributions(self, shape):
        weights = self.rng.random(shape)
        weights *= (weights == weights.max(-1, keepdims=True)) | (self.rng.random(shape) < 0.6)
        return weights / weights.sum(-1, keepdims=True)

    def numbers(self, values):
        style = self.rng.choice(["{:.17g}", "{:+.16e}", "{:.16E}"])
        return [style.format(value).replace("0.", ".", 1) for value in np.ravel(values)]


def sequence_chance(start, transitions, sensors, actions, observations):
    for action, observation in zip(actions, observations, strict=True):
        start = start @ transitions[action] * sensors[action][:, observation]
    return start


@pytest.mark.parametrize("first_seed", range(0, 150, 50))
def test_a_random_file_reads_back(first_seed, tmp_path):
    for seed in range(first_seed, first_seed + 50):
        model, path = RandomFile(seed), tmp_path / f"{seed}.pomdp"
        path.write_bytes(model.text().encode())
        env, transitions, rewards = read_pomdp(path), model.tables["T"], model.tables["R"]
        if not model.is_mdp:
            rewards = np.einsum("asto,ato->ast", rewards, model.tables["O"])
        rewards = model.sign * (transitions * rewards).sum(-1)
        assert_allclose(env.mdp.start, model.start, err_msg=path.name)
        assert_allclose(env.mdp.transitions.toarray().ravel(), transitions.ravel(), atol=1e-11)
        assert_allclose(env.mdp.rewards, rewards, atol=1e-11, err_msg=path.name)
        if model.is_mdp:
            continue
        # Folded or not, the POMDP gives any history the file's own chance and next reward.
        pomdp, rng = env.pomdp, model.rng
        history = [rng.integers(model.sizes[axis], size=3) for axis in ("actions", "observations")]
        expected = sequence_chance(model.start, transitions, model.tables["O"], *history)
        sensors = [pomdp.emissions] * pomdp.num_actions
        found = sequence_chance(pomdp.start, pomdp.transitions, sensors, *history)
        assert_allclose(found.sum(), expected.sum(), atol=1e-11, err_msg=path.name)
        assert_allclose(pomdp.expected_rewards @ found, rewards @ expected, atol=1e-11)
