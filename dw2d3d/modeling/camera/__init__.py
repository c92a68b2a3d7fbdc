"""3D detectors that read a camera: alone, or beside the LiDAR."""
