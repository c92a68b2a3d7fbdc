title: The search's best variant, on a slim PointPillars
seeds: 10
evaluations: 1
imports: [variants.py]
set:
  DATASETS.TRAIN: kitti:datasets/kitti_composite:train
  DATASETS.TEST: kitti:datasets/kitti_composite:val
detectors:
  PointPillars:
    config: pointpillars_dw_small
    start_from: pointpillars_dw_small
    set: {SOLVER.MAX_ITER: 1000, SOLVER.BASE_LR: 0.0003}
    metric: mean/3d/moderate/AP40
arms: [both]
