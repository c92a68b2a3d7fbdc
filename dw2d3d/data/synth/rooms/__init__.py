"""Rooms, seen by a tilted depth camera."""
