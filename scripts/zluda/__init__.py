"""Runs the PTX cases of a checkout of ZLUDA on the simulator."""
