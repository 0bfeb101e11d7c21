"""A Markov chain on all loci: its arrays, its initial state and its threads."""
