"""The genealogy of a locus, and operations on its events and migration history."""
