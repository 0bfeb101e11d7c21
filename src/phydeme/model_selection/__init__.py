"""Marginal likelihoods, maximum likelihoods, Bayes factors, likelihood ratio tests and AIC."""
