"""One command's candidate models, and the loop that runs them under a timeout and signals."""
