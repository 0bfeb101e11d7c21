"""Descriptions and summaries of a coalescent analysis."""
