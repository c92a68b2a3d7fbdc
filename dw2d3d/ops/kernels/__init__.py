"""Loops in Numba for a CPU, and in Triton for a GPU. Both libraries are imported only on use."""
