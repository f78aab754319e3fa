"""YAML to Listing and back."""
