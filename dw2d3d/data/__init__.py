"""Readers, generated scenes, augmentation and loading."""
