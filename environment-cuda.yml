# What `make env` adds to environment.yml for an NVIDIA GPU.
dependencies:
  # Named, so that the solver fails rather than settle for CPU builds
  - detectron2=0.6=cuda*
  - pytorch=2.10=cuda*
  - torchvision=*=cuda*
  # For Inductor and Triton. PyTorch brings Triton, and Triton brings ptxas.
  - cuda-cudart-dev  # cuda.h
  - gcc=14
  - gxx=14
