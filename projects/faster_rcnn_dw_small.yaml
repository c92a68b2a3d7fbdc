_BASE_: [faster_rcnn_dw.yaml, ../configs/base/small_r18.yaml]
