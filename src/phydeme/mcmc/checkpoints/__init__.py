"""The checkpoint file: its format, its validation and its migration from released formats."""
