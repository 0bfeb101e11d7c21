"""Model-independent MCMC components: priors, tempering, stopping and checkpoints."""
