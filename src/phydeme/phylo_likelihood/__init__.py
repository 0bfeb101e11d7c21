"""Substitution models and the pruning kernels that both samplers share."""
