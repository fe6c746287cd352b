"""Compares the simulator's MMAs with dot products that were recorded on GPUs."""
