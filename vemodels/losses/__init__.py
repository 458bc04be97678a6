"""The losses as pure functions of arrays, for a training loop of your own.

An error function reduces the last axis and keeps any others, so it takes one transition or a batch.
`predicted` is what the model gives, and `observed` or `target` is what really happened.
The loss objects that `fit` takes, such as `VELoss`, are in `vemodels` itself.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
