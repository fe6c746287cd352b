"""`scripts/check-triton`."""
