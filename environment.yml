# For an NVIDIA GPU, `make env` appends the dependencies of environment-cuda.yml to these.
name: dw2d3d
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - detectron2=0.6
  - pytorch=2.10
  - torchvision
  - defusedxml
  - filelock
  - huggingface_hub
  - jinja2
  - matplotlib-base
  - numba
  - onnx
  - onnxruntime
  - onnxscript
  - pillow
  - plotly
  - pyyaml
  - safetensors
  - scipy
  - submitit
  - tabulate
  - tensorboard
  - tqdm
  - trimesh
  - pip
  - pip:
      - hotcoco>=1.3
      - import-linter>=2.18
      - laspy
      - lazrs
      - pypcd4
  # For `make test`
  - mypy
  - pytest
  - pytest-xdist>=3.6
  - ruff
  - shapely
  - transformers
