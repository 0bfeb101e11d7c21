"""The moves on unrooted trees. `table` lists them, and `schedule` calls them."""
