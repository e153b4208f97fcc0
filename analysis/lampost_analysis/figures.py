"""Every figure of the reports, as a function `name(cube, ax=None, **options)` that returns the data drawn."""

import lazy_loader

# The stub lists the names, relative to the package. A figure of any cube then does not pay for the theory.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__package__, __file__)
