"""The specification of a tree analysis: partitions, parameters, priors and constraints."""
