"""The one editable model of a program."""
