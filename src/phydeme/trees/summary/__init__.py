"""Descriptions and summaries of a tree analysis."""
