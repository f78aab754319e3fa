"""Where a program's time and data go on a device."""
