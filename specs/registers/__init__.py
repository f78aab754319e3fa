"""One register table for each generation."""
