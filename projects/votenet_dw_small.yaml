# A slim VoteNet, to train on a CPU.
_BASE_: [votenet_dw.yaml, ../configs/base/small_pointnet.yaml]
