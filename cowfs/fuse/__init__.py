"""A thin pyfuse3 adapter over capture."""
