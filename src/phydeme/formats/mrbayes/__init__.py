"""MrBayes' commands and samples, and partition files."""
