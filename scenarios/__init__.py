"""Built-in studies, and example scripts for the Python API."""
