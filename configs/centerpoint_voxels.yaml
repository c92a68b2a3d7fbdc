# CenterPoint on SECOND's voxels, network, augmentation and schedule.
_BASE_: second.yaml
MODEL:
  META_ARCHITECTURE: CenterPointVoxels
