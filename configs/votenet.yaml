MODEL:
  META_ARCHITECTURE: VoteNet
  POINTNET:
    POINTS: 20000
    CENTRES: [2048, 1024, 512, 256]
    RADII: [0.2, 0.4, 0.8, 1.2]
    NEIGHBOURS: [64, 32, 16, 16]
    WIDTHS: [[64, 64, 128], [128, 128, 256], [128, 128, 256], [128, 128, 256]]
    UP_WIDTHS: [[256, 256], [256, 256]]
  VOTE_HEAD:
    WIDTH: 128
    PROPOSALS: 256
    MEAN_SIZE:
      bed: [2.114256, 1.620300, 0.927272]
      table: [0.791118, 1.279516, 0.718182]
      sofa: [0.923508, 1.867419, 0.845495]
      chair: [0.591958, 0.552978, 0.827272]
      toilet: [0.699104, 0.454178, 0.756250]
      desk: [0.695190, 1.346299, 0.736364]
      dresser: [0.528526, 1.002642, 1.172878]
      night_stand: [0.500618, 0.632163, 0.683424]
      bookshelf: [0.404671, 1.071108, 1.688889]
      bathtub: [0.765840, 1.398258, 0.472728]
  DW:
    IOU_THRESHOLD: 0.25  # set here so that a baseline logs the same detected share
INPUT:
  LIDAR: {MAX_TURN: 0.523599, MAX_SCALING: 0.15}
DATASETS:
  TRAIN: [sunrgbd_train]
  TEST: [sunrgbd_val]
  CLASSES: [bed, table, sofa, chair, toilet, desk, dresser, night_stand, bookshelf, bathtub]
DATALOADER:
  NUM_WORKERS: 8
SOLVER:
  # MMDetection3D's 180 epochs of 5,285 frames. Its learning rate, 0.008 at batch 128, is scaled
  # by the square root of the ratio of batch sizes.
  REFERENCE_WORLD_SIZE: 1
  OPTIMIZER: AdamW
  IMS_PER_BATCH: 16
  MAX_IMS_PER_BATCH: 128
  BASE_LR: 0.00283
  WEIGHT_DECAY: 0.01
  WEIGHT_DECAY_NORM: 0.01
  WARMUP_ITERS: 0
  STEPS: [39638, 52850]
  MAX_ITER: 59456
  CLIP_GRADIENTS: {ENABLED: True, CLIP_TYPE: full_model, CLIP_VALUE: 10}
  AMP:
    ENABLED: True
SEED: 0
