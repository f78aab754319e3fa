"""The ops of MIL, as coremltools defines them under converters/mil/mil/ops/defs/, in terms of ours.

Each module adds its own to the table of converters.
"""

from importlib import import_module
from pkgutil import iter_modules

for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
