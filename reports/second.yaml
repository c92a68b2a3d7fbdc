title: DW on a slim SECOND, on KITTI-composite
seeds: 5
evaluations: 1
set:
  DATASETS.TRAIN: kitti:datasets/kitti_composite:train
  DATASETS.TEST: kitti:datasets/kitti_composite:val
detectors:
  SECOND:
    config: second_dw_small
    start_from: second_dw_small
    set: {SOLVER.MAX_ITER: 600, SOLVER.BASE_LR: 0.0003}
    metric: mean/3d/moderate/AP40
arms:
  DW: dw
