# CenterPoint on PointPillars' pillars, network, augmentation and schedule.
_BASE_: pointpillars.yaml
MODEL:
  META_ARCHITECTURE: CenterPoint
