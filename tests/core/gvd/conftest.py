import json
from pathlib import Path

import numpy as np
import pytest

from vemodels.tabular.pomdp import POMDP

REFERENCE = json.loads((Path(__file__).parent / "gvd-values.json").read_text(encoding="utf-8"))


def pytest_generate_tests(metafunc):
    if "case" in metafunc.fixturenames:
        metafunc.parametrize("case", REFERENCE["cases"], ids=lambda case: case["name"])


@pytest.fixture(scope="session")
def models():
    """The reference file's POMDPs, by name."""
    return {
        name: POMDP(
            model["T"],
            model["Phi"],
            model["R"],
            model["gamma"],
            start=model["p0"],
            terminal=np.isin(np.arange(len(model["p0"])), model["terminal"]),
        )
        for name, model in REFERENCE["models"].items()
    }
