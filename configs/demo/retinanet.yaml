_BASE_: images.yaml
MODEL:
  RETINANET: {IN_FEATURES: [p3, p4, p5], NUM_CONVS: 2}
  ANCHOR_GENERATOR:
    SIZES: [[14, 20], [28, 40], [56, 80]]
    ASPECT_RATIOS: [[0.5, 1.0, 2.0]]
