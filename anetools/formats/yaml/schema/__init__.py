"""A program as nested plain values, and back: what `get` and `set` address by path, and what YAML spells."""
