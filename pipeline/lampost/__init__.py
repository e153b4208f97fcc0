"""Distributed parameter sweeps of solvable neural-network models."""

import lazy_loader

__version__ = "0.1.0"

# The stub lists the names. Each is imported on first use, so that `lampost --help` and the workers start quickly.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
