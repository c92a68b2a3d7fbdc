title: DW on a slim PointPillars, on KITTI-composite
seeds: 10
evaluations: 1
set:
  DATASETS.TRAIN: kitti:datasets/kitti_composite:train
  DATASETS.TEST: kitti:datasets/kitti_composite:val
detectors:
  PointPillars:
    config: pointpillars_dw_small
    start_from: pointpillars_dw_small
    set: {SOLVER.MAX_ITER: 1000, SOLVER.BASE_LR: 0.0003}
    metric: mean/3d/moderate/AP40
arms:
  DW: dw
