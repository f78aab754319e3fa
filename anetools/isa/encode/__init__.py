"""An Operation to the registers of a task."""
