"""Writing to an output directory: file names, manifests, locks and atomic updates."""
