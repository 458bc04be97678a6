"""One probe task, as a table and as vectors, whose answers are known.

In state 0, action 0 pays 1 and ends the episode, and action 1 pays nothing and leads to state 1.
There action 0 pays 4 and action 1 nothing, and both end it. At γ = 0.5 the action values are
(1, 2) and (4, 0), so the best episode earns 4, and 2 when discounted.
"""

from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest

from vemodels import MDP, LatentModel, MLELoss, ModelFree, NeuralModel
from vemodels.environments import TabularEnv, collect, tabular_dynamics

SMALL = {"width": 32, "max_steps": 1000, "learning_rate": 3e-3}
MODELS = {
    "neural": NeuralModel("full", width=16, max_steps=1500),
    "latent": LatentModel(4, **SMALL),
    "none": ModelFree(4, **SMALL),
}


@pytest.fixture(scope="session")
def probe():
    goes = np.zeros((2, 3, 3))
    goes[:, :, 2] = 1
    goes[1, 0] = [0, 1, 0]
    allowed = [[1, 1, 0], [1, 1, 0]]
    mdp = MDP(goes, [[1, 4, 0], [0, 0, 0]], 0.5, start=[1, 0, 0], allowed=allowed)
    table, vectors = TabularEnv(mdp, coordinates=np.eye(3)), tabular_dynamics(mdp)
    log = collect(vectors, 2000)
    return SimpleNamespace(
        tabular=table,
        neural=vectors,
        latent=vectors,
        none=vectors,
        data={"tabular": collect(table, 2000), "neural": log},
        model=cache(lambda kind: MODELS[kind].fit(log, None if kind == "none" else MLELoss())),
        action_values=np.array([[1, 2], [4, 0]]),
    )
