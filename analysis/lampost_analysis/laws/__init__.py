"""Laws that users state in a line: fitted, tested and reported on any cube or table."""

import lazy_loader

# Lazy, so that a sweep can check its laws without importing what fits them.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
