"""One module and one `DetectorSpec` for each 3D detector. Importing one registers it."""

from dw2d3d.modeling.detectors import (  # noqa: F401
    centerpoint,
    imvotenet,
    imvoxelnet,
    mvxnet,
    parta2,
    pointpillars,
    second,
    votenet,
)
