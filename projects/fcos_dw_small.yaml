_BASE_: [fcos_dw.yaml, ../configs/base/small_r18.yaml]
