"""The .hwx file: a Mach-O container around the task stream."""
