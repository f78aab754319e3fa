"""A stand-in for the Linux driver's device, over the emulator."""
