"""Layouts and register tables. Every bit position of the project is written here, once."""
