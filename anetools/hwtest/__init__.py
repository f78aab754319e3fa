"""Holding the emulator to a device: small seeded programs, run on both and compared bit for bit."""
