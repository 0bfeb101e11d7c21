"""Benchmarks of phydeme against MrBayes and MIGRATE: `python -m benchmarks --help`."""
