"""Read VCF and BCF files, and partition their sites into loci."""
