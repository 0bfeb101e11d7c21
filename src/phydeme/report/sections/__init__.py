"""The sections of a report: its figures, tables and text."""
