"""The likelihood of the data of a locus on its genealogy, for each marker type."""
