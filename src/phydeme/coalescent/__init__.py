"""Population sizes and migration rates under the structured coalescent."""
