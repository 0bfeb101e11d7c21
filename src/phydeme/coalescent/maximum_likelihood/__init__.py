"""Maximum-likelihood estimates and profile intervals."""
