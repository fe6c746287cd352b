"""Checks and times smalti on a GPU. docs/gpu-kit.md is its manual."""
