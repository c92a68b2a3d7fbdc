# A slim MVX-Net for KITTI's nearest 51 m, to train on a CPU.
_BASE_: [mvxnet_dw.yaml, ../configs/base/small_voxels.yaml, ../configs/base/small_camera.yaml]
MODEL:
  MVXNET: {WIDTH: 16}
