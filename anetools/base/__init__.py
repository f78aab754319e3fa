"""What every layer needs: errors, limits, tensors, and bounded and atomic files."""
