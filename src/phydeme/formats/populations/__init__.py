"""Samples, genotypes and population maps, for every format of population data."""
