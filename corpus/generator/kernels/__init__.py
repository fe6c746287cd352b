"""Triton and Gluon kernels."""
