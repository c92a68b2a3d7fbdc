# A slim SECOND for KITTI's nearest 51 m, to train on a CPU.
_BASE_: [second_dw.yaml, ../configs/base/small_voxels.yaml]
