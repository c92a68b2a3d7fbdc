_BASE_: [retinanet_dw.yaml, ../configs/base/small_r18.yaml]
