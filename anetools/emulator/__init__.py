"""Executes assembled programs."""
