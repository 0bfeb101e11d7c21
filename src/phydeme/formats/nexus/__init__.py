"""NEXUS and Newick."""
