# conda-forge's PyTorch3D cannot share an environment with its Detectron2. This one also proves
# that the core runs on Python 3.9 with PyTorch alone.
name: dw2d3d-pytorch3d
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.9
  - pytorch3d=0.7.4
  - pytest
