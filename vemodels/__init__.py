"""Value-equivalent models and general value discrepancies.

"The paper" is Grimm et al. (2020), The Value Equivalence Principle for Model-Based Reinforcement
Learning. Code about memory follows another paper, which `vemodels.gvd` cites.

Axes: A actions, S states, k the rank, N functions of the state, T transitions, B a batch.
"""

import lazy_loader

__version__ = "0.4.0"

# JAX takes seconds to import, so the names in __init__.pyi load on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
