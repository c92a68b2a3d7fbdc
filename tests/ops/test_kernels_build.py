"""The Triton kernels build for real GPUs, with the arguments that the full recipes give them."""

import pytest
import torch

triton = pytest.importorskip("triton")

TYPES = {
    torch.float32: "*fp32",
    torch.bfloat16: "*bf16",
    torch.int32: "*i32",
    torch.int64: "*i64",
    int: "i32",
    float: "fp32",
}


def call_every_launcher():
    from dw2d3d.ops.kernels import triton_nms, triton_points, triton_roi_align, triton_sparse

    table, cloud = torch.zeros(9, 27).int(), torch.zeros(1, 20000, 3)
    for weight in (torch.zeros(27, 4, 16), torch.zeros(27, 64, 64).bfloat16()):
        features, gradient = (weight.new_zeros(9, width) for width in weight.shape[1:])
        triton_sparse.sparse_conv_backward(gradient, features, weight, table)
    triton_points.farthest_points(cloud, 2048)
    triton_points.ball_query(cloud, cloud[:, :2048], 0.2, 64)
    triton_points.three_nearest(cloud[:, :512], cloud[:, :1024])
    triton_nms.ranked_nms(torch.zeros(1, 2000, 4), torch.ones(1, 2000).bool(), 0.7, 1000)
    inputs = (
        torch.zeros(1, 5),
        torch.zeros(1).long(),
        [torch.zeros(1, 256, 9, 9).bfloat16()],
        [0.25],
    )
    triton_roi_align.roi_align_backward(triton_roi_align.roi_align(*inputs, 7, 0), *inputs, 0)


@pytest.mark.parametrize("capability", [80, 90])
def test_every_kernel_builds(capability, monkeypatch, tmp_path):
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    built = {}

    def build(kernel, *values, grid, warmup, **keywords):
        given = {**dict(zip(kernel.arg_names, values)), **keywords}
        constants = {p.name: given[p.name] for p in kernel.params if p.is_constexpr}
        types = {
            name: "constexpr" if name in constants else TYPES[getattr(x, "dtype", type(x))]
            for name in kernel.arg_names
            for x in [given[name]]
        }
        options = {name: value for name, value in keywords.items() if name not in types}
        source, target = ASTSource(kernel, types, constants), GPUTarget("cuda", capability, 32)
        built[kernel.__name__] = triton.compile(source, target, options).asm

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(triton.JITFunction, "run", build)
    call_every_launcher()
    assert len(built) == 7 and all(code["cubin"] for code in built.values())
    assert all("mma" in built[name]["ptx"] for name in ("gather_matmul", "weight_gradient"))
