"""The Linux drivers' ABIs, from both sides: the driver emulator of `ane device`, and a client for a real node."""
