"""Evolve distance metrics and iDistance reference points for nearest-neighbour methods."""

import logging

import lazy_loader

__version__ = "0.3.0"

# Without a handler of its own, logging would print warnings to stderr.
logging.getLogger(__name__).addHandler(logging.NullHandler())

# The names in `__init__.pyi` are imported on first use, so that the command line starts fast.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
