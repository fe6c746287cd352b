"""Processes that use JAX or PyTorch. The rest of the kit needs only the standard library."""
