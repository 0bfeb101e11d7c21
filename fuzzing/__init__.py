"""Fuzzing of the readers: `python -m fuzzing --help`. The tests also use its seed files and its readers."""
