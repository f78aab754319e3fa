"""The rules that a program must keep, and how sure we are of each."""
