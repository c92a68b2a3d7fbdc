_BASE_: images.yaml
MODEL:
  FCOS: {IN_FEATURES: [p3, p4, p5], NUM_CONVS: 2}
