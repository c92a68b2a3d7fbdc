_BASE_: [base/sparse_voxels.yaml, base/kitti_camera.yaml]
MODEL:
  META_ARCHITECTURE: MVXNet
  WEIGHTS: ""
  FIRST_STAGE: mvxnet_2d
  MVXNET: {WIDTH: 64}
INPUT:
  MIN_SIZE_TRAIN: [192, 768]
  MAX_SIZE_TRAIN_FROM: 640
  MAX_SIZE_TRAIN: 2560
  LIDAR:
    SHIFT_STD: 0.2
SOLVER:
  # MMDetection3D's 80 epochs. Its learning rate, 0.003 at batch 16, is scaled by the square root
  # of the ratio of batch sizes.
  IMS_PER_BATCH: 4
  MAX_IMS_PER_BATCH: 16
  BASE_LR: 0.0015
  BASE_LR_END: 0.00001
  MAX_ITER: 74240
  LR_SCHEDULER_NAME: WarmupCosineLR
  WARMUP_ITERS: 4000
  WARMUP_FACTOR: 0.1
CUDNN_BENCHMARK: False  # nearly every batch has another size
