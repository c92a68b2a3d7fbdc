# The 2D detectors learn the labels' image boxes, and the 3D ones their 3D boxes, of the same frames.
title: 2D against 3D on the same KITTI frames
seeds: 5
set:
  DATASETS: {TRAIN: kitti_train, TEST: kitti_val, CLASSES: [Car, Pedestrian, Cyclist]}
detectors:
  FCOS:
    config: fcos_dw
    set: &images  # 40 epochs of 3,712 frames, at about their own size
      INPUT: {MIN_SIZE_TRAIN: [320, 352, 384, 416], MIN_SIZE_TEST: 384}
      SOLVER: {MAX_ITER: 9280, STEPS: [6200, 8250], WARMUP_ITERS: 500}
  Faster R-CNN: {config: faster_rcnn_dw, set: *images}
  PointPillars: pointpillars_dw
  SECOND: second_dw
arms:
  DW: dw
