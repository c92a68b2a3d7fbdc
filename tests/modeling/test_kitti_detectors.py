"""SECOND, Part-A2, MVX-Net and ImVoxelNet as whole models."""

import pytest
import torch
from torch.nn import functional as F

from dw2d3d.config import load_config
from dw2d3d.modeling.backbones.sparse_network import SparseDecoder, SparseEncoder
from dw2d3d.modeling.backbones.volume_network import VolumeNetwork
from dw2d3d.modeling.build import build_detector, spec_of
from dw2d3d.ops import Sites

DETECTORS = ["second_dw", "parta2_dw", "mvxnet_dw", "imvoxelnet_dw"]
CPU = torch.device("cpu")


def demo(config, streets, *overrides):
    cfg = load_config(config, ["MODEL.DEVICE", "cpu", *overrides], demo=True)
    torch.manual_seed(0)
    pipeline = spec_of(cfg).pipeline(cfg)
    return build_detector(cfg), pipeline, pipeline.load(f"kitti:{streets}:train").frames


def dense_layer(layer, volume, active, convolve=F.conv3d, kernel=(3, 3, 3), **window):
    """A sparse layer as a dense convolution, with all but the active outputs cleared."""
    weight = layer.weight.unflatten(0, kernel).permute(4, 3, 0, 1, 2)
    weight = weight if convolve is F.conv3d else weight.transpose(0, 1)
    output = convolve(volume, weight, **{"padding": 1, **window}).movedim(1, 4)
    rows = F.batch_norm(
        output[active], None, None, layer.norm.weight, layer.norm.bias, True, 0, 1e-3
    )
    rows = rows.relu() if layer.relu else rows
    return torch.zeros_like(output).index_put((active,), rows).movedim(4, 1)


def test_the_encoder_and_decoder_equal_dense_ones():
    torch.manual_seed(0)
    active = torch.rand(2, 21, 16, 12) < 0.01
    sites = Sites.of(active.nonzero(as_tuple=True), active.shape)[0]
    volume = torch.randn(2, 4, 21, 16, 12) * active[:, None]
    encoder = SparseEncoder(4, 21, widths=(6, 8, 10), depth=2, out_width=5)
    decoder = SparseDecoder((6, 8, 10))
    canvas, levels = encoder(sites, volume.movedim(1, 4)[active])

    def widened(mask, kernel, stride, padding):
        return F.max_pool3d(mask[:, None].float(), kernel, stride, padding)[:, 0] > 0

    windows, dense_levels = [(1, 1), (2, 1), (2, (0, 1, 1))], []
    for entry, stage, (stride, padding) in zip(encoder.entries, encoder.stages, windows):
        finer, active = active, widened(active, 3, stride, padding) if stride > 1 else active
        volume = dense_layer(entry, volume, active, stride=stride, padding=padding)
        for layer in stage:
            volume = dense_layer(layer, volume, active)
        dense_levels.append((volume, active, finer, stride, padding))
    last = {"kernel": (3, 1, 1), "stride": (2, 1, 1), "padding": 0}
    expected = dense_layer(encoder.output, volume, widened(active, **last), **last).flatten(1, 2)
    assert canvas.shape == (2, encoder.out_channels, 4, 3)
    torch.testing.assert_close(canvas, expected, rtol=1e-4, atol=1e-4)

    for step, (own, active, finer, stride, padding) in zip(decoder.steps[::-1], dense_levels[::-1]):
        lateral = dense_layer(step.lateral_out, dense_layer(step.lateral_in, own, active), active)
        joined = torch.cat([volume, (lateral + own).relu()], 1)
        merged = dense_layer(step.merge, joined, active) + joined.unflatten(1, (-1, 2)).sum(2)
        window = {"stride": stride, "padding": padding, "output_padding": (0, *[stride - 1] * 2)}
        volume = dense_layer(step.upsample, merged, finer, F.conv_transpose3d, **window)
    torch.testing.assert_close(decoder(levels), volume.movedim(1, 4)[finer], rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("layers", [1, 2, 3, 4, 12])
def test_the_volume_network_has_the_same_gradients_in_bf16(layers):
    torch.manual_seed(0)
    network = VolumeNetwork(32, layers, (32, 32)).to(memory_format=torch.channels_last_3d)
    volume = torch.randn(2, 32, layers, 24, 30).to(memory_format=torch.channels_last_3d)
    gradients = []
    for bf16 in (False, True):
        torch.full((2**20,), 1e20)  # a kernel that reads freed memory would find this
        with torch.autocast("cpu", torch.bfloat16, bf16):
            loss = network(volume).float().square().mean()
        gradients.append(torch.autograd.grad(loss, list(network.parameters())))
    assert all((ours - exact).norm() < 0.3 * exact.norm() for exact, ours in zip(*gradients))


def test_seconds_anchors_reach_both_ends_of_the_range():
    model = build_detector(load_config("second", ["MODEL.DEVICE", "cpu"]))
    assert model.head.anchors.count == 211_200 and model.encoder.out_channels == 256
    ends = model.head.anchors(torch.tensor([0, 211_199]))[:, :2]
    torch.testing.assert_close(ends, torch.tensor([[0, -40], [70.4, 40]]))


@pytest.mark.parametrize("config", DETECTORS)
def test_the_losses_reach_every_layer(streets, config):
    model, pipeline, frames = demo(config, streets)
    scenes, _ = pipeline.augment(pipeline.training_batches(frames)[range(1)])
    if config == "parta2_dw":
        # An untrained first stage proposes nothing good, so the ground truth stands in.
        truth, labels = scenes.boxes[scenes.labels >= 0], scenes.labels[scenes.labels >= 0]
        model.head.decode_best = lambda *_: (truth[None] + 0.03, torch.eye(3)[labels][None], None)
    sum(model.losses(scenes)[0].values()).backward()
    unreached = [k for k, v in model.named_parameters() if v.grad is None or not v.grad.any()]
    # ImVoxelNet reads only the finest level.
    assert all(config == "imvoxelnet_dw" and "fpn_output" in name for name in unreached)


@pytest.mark.parametrize("config", DETECTORS)
def test_detections_do_not_depend_on_the_rest_of_the_batch(streets, config):
    model, pipeline, frames = demo(config, streets, "MODEL.ANCHOR_HEAD.SCORE_THRESH_TEST", "0")
    inputs = list(map(pipeline.test_input, frames[:3]))
    inputs[1]["points"] = torch.zeros(0, 4)
    with torch.no_grad():
        for _ in range(20):  # gives batch norm real statistics
            model.train().detect(pipeline.collate(inputs, CPU))
        together = model.eval()(inputs)
        for index in (0, 2):
            alone, among = model([inputs[index]])[0]["instances"], together[index]["instances"]
            assert len(alone) > 3 and alone.scores.equal(alone.scores.sort(descending=True)[0])
            torch.testing.assert_close(alone.scores[:3], among.scores[:3])
        assert model([inputs[1]])[0]["instances"].pred_boxes.tensor.isfinite().all()
    assert together[0]["instances"].scores[0] != together[2]["instances"].scores[0]


class Coordinates(torch.nn.Module):
    """A backbone whose features are each cell's own u and v in the image, then ones."""

    def __init__(self, real):
        super().__init__()
        self.shapes = real.output_shape()

    def forward(self, images):
        levels = {}
        for name, shape in self.shapes.items():
            v, u = (torch.arange(shape.stride / 2, n, shape.stride) for n in images.shape[2:])
            levels[name] = torch.ones(len(images), shape.channels, len(v), len(u))
            levels[name][:, 0], levels[name][:, 1] = u, v[:, None]
        return levels


def pixels_of(points, frame, given):
    u, v, depth = torch.from_numpy(frame.calibration.project(points.numpy())).unbind(-1)
    height, width = given["image"].shape[1:]
    scaled = [u / depth * width / frame.size[1], v / depth * height / frame.size[0]]
    return torch.stack(scaled, -1).float(), depth


def test_each_cell_of_the_volume_holds_the_pixel_that_it_falls_on(streets):
    bounds = ["MODEL.POINT_RANGE", "-4,-6,-2,12,6,0", "MODEL.IMVOXELNET.CELL_SIZE", "0.5"]
    model, pipeline, frames = demo("imvoxelnet", streets, *bounds)
    model.backbone, seen = Coordinates(model.backbone), []
    model.network.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0][0]))
    given = pipeline.test_input(frames[0])
    model.eval()([given])
    axes = [torch.arange(low + 0.25, high, 0.5) for low, high in ((-2, 0), (-6, 6), (-4, 12))]
    centres = torch.stack(torch.meshgrid(*axes, indexing="ij")[::-1], 3)
    pixels, depth = pixels_of(centres, frames[0], given)
    padded = torch.tensor(pipeline.collate([given], CPU).cameras.images.shape[:1:-1])
    on_image = ((pixels > 0) & (pixels < padded)).all(3)
    assert (on_image & (depth < 0)).any() and seen[0][2].bool().equal(on_image & (depth > 0))
    assert (seen[0][:2].movedim(0, 3) - pixels)[seen[0][2] > 0].abs().max() <= 2.001


def test_each_point_carries_the_image_features_behind_it(streets):
    model, pipeline, frames = demo("mvxnet", streets)
    model.backbone, seen = Coordinates(model.backbone), {}
    for conv in model.laterals.values():
        torch.nn.init.dirac_(conv.weight), torch.nn.init.zeros_(conv.bias)
    for name in ("point_in", "from_image"):
        layer = model.get_submodule(name)
        layer.register_forward_pre_hook(lambda _, x, name=name: seen.update({name: x[0]}))
    given = pipeline.test_input(frames[0])
    with torch.no_grad():
        model.eval()([given])
    pixels, _ = pixels_of(seen["point_in"][:, :3], frames[0], given)
    clear = ((pixels > 16) & (pixels < torch.tensor(given["image"].shape[:0:-1]) - 16)).all(1)
    assert clear.sum() > 500
    for level in seen["from_image"].chunk(len(model.laterals), 1):
        torch.testing.assert_close(level[clear, :2], pixels[clear], rtol=0, atol=1e-2)


def test_padding_is_zero_after_normalising(streets):
    model, pipeline, _ = demo("imvoxelnet", streets)
    grey = {"image": torch.full((3, 40, 50), 200, dtype=torch.uint8), "projection": torch.eye(3, 4)}
    images = model.normalizer(pipeline.collate([grey], CPU).cameras)
    expected = torch.zeros(1, 3, 64, 64)
    expected[:, :, :40, :50] = torch.tensor([1.307047, 1.465686, 1.681394]).view(3, 1, 1)
    torch.testing.assert_close(images, expected)
