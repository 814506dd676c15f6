"""Recommendations from a shop's orders. Public names are imported lazily, so that the command starts quickly."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
