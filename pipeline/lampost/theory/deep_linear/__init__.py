"""Bayesian deep linear networks at zero noise.

The source is Hanin and Zlokapa, Bayesian Interpolation with Deep Linear Networks, version of January 3, 2023.
An architecture is `layers`, a list of (width, count) pairs. Names load on first use, so that a caller pays
only for the libraries that it needs.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
