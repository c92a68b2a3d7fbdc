"""Turning MMDetection3D's checkpoints into ours."""
