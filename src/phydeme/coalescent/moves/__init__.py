"""The moves on genealogies and population parameters. `table` lists them, and `schedule` calls them."""
