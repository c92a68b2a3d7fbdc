"""LiDAR detectors. Only the meta-architectures need Detectron2."""
