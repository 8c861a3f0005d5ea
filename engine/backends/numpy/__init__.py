"""The numpy backend. `registry` says how to add a kernel."""

from importlib import import_module
from pkgutil import walk_packages

from engine.backends.numpy.backend import NumpyBackend
from engine.backends.numpy.units import evaluate, evaluate_unit

# Importing a file registers its kernels.
for _module in walk_packages(__path__, f"{__name__}."):
    import_module(_module.name)
