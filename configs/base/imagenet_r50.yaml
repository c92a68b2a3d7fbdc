# torchvision's ImageNet ResNet-50, and the input and strides that its weights expect.
MODEL:
  WEIGHTS: hf://timm/resnet50.tv_in1k
  PIXEL_MEAN: [123.675, 116.28, 103.53]
  PIXEL_STD: [58.395, 57.12, 57.375]
  RESNETS:
    STRIDE_IN_1X1: False
INPUT:
  FORMAT: RGB
