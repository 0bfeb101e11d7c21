"""MIGRATE's infiles, parmfiles and distance files."""
