"""Queries, fits, figures and reports from lampost's cubes."""

import lazy_loader

# The stub lists the names. Each is imported on first use, so that a query does not pay for matplotlib.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
