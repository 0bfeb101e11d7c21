"""The joint posterior from loci that are sampled as independent jobs."""
