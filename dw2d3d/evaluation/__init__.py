"""Detection metrics. Nothing is imported here: scoring KITTI files needs no Detectron2."""
