title: A search for better variants of the weight, on a slim PointPillars
seeds: [100, 101, 102]
evaluations: 1
imports: [variants.py]  # has only `both`: variants.md says how to run all four
set:
  DATASETS.TRAIN: kitti:datasets/kitti_composite:search_train
  DATASETS.TEST: kitti:datasets/kitti_composite:search_val
detectors:
  PointPillars:
    config: pointpillars_dw_small
    start_from: pointpillars_dw_small
    set: {SOLVER.MAX_ITER: 1000, SOLVER.BASE_LR: 0.0003}
    metric: mean/3d/moderate/AP40
arms: [scored, by-object, near, both]
