"""One adapter for each kind of array."""
