"""Streets, seen by a LiDAR and a camera."""
