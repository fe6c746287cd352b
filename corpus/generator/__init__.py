"""Builds the corpus: compiles each kernel, and computes its answer with NumPy."""
