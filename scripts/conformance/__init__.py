"""The program behind `scripts/jax-conformance`."""
