"""Augmentation, and the other changes that frames undergo before a network sees them."""
