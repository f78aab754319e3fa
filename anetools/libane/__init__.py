"""The Linux driver's Python binding: `from anetools import libane as ane` runs its scripts on the emulator."""

from anetools.libane.binding import model

Model = model  # as allbilly's libane also spells it

__all__ = ["Model", "model"]
