"""Checks that libraries of Pallas kernels run unpatched. `scripts/check-libraries` runs it."""
