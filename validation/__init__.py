"""Simulation-based calibration of the samplers: `python -m validation`."""
