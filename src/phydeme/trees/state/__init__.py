"""A chain's tree, with its cached partial likelihoods and parsimony state sets."""
