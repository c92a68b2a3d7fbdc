# Lay this over VoteNet or ImVoteNet for a model that a CPU can train.
MODEL:
  POINTNET:
    POINTS: 4096
    CENTRES: [512, 256, 64]
    RADII: [0.25, 0.5, 1.2]
    NEIGHBOURS: [16, 16, 16]
    WIDTHS: [[32, 32, 64], [64, 64, 96], [96, 96, 96]]
    UP_WIDTHS: [[96, 96]]
  VOTE_HEAD: {WIDTH: 96, PROPOSALS: 64}
DATALOADER:
  NUM_WORKERS: 0
SOLVER:
  IMS_PER_BATCH: 8
  BASE_LR: 0.001
  LR_SCHEDULER_NAME: Cyclic
  MAX_ITER: 3000
