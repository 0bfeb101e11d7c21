"""The specification of a coalescent analysis: populations, parameters, epochs and markers."""
