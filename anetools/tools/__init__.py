"""Programs in, plain results out."""
