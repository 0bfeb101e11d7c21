"""Starting states near the posterior, found by parsimony and optimisation."""
