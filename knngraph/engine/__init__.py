"""The steps of a build, each written once over NumPy or CuPy arrays."""
