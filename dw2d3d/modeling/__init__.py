"""Detectors. Nothing is imported here: the 3D layers and their loss need only PyTorch."""
