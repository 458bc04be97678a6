"""The steps that several commands share. Each name loads on first use, so `--help` loads none."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
