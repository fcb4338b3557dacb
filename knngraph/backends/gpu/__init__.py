"""The hot operations as CUDA kernels, compiled at run time by CuPy."""
