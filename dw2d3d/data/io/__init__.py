"""Scans, images and caches on disk."""
