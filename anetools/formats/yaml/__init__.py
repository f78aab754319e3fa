"""YAML syntax: text to plain values, and back."""
