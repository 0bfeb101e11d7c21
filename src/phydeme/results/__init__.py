"""Result directories, and the result objects of the Python API."""
