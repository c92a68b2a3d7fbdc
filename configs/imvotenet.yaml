_BASE_: [imvotenet_2d.yaml, votenet.yaml]
MODEL:
  META_ARCHITECTURE: ImVoteNet
  WEIGHTS: ""
  FIRST_STAGE: imvotenet_2d
