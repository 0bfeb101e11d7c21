"""The posterior of unrooted phylogenies."""
