"""What one task does, and the registers that say so."""
