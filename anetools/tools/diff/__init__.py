"""What differs between two programs, and whether it matters."""
