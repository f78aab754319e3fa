"""The ops of MIL, as coremltools defines them under converters/mil/mil/ops/defs/, in terms of ours."""

from anetools.compiler.frontends.mil.converters import constants, elementwise, host, images, movement

__all__ = ["constants", "elementwise", "host", "images", "movement"]
