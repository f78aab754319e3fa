"""Steps to tasks: where each buffer lies, and what a device needs beyond values."""
