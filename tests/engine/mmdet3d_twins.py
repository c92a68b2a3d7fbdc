"""Dense twins of the importable detectors, which draw weights under MMDetection3D's names."""

import itertools
import math
from collections import OrderedDict

import torch
import torchvision
from torch.nn import functional as F

THEIRS = ["Pedestrian", "Cyclist", "Car"]
RANGE = [0, -1.6, -3, 4.8, 1.6, 1]
SIZES, BOTTOMS = [[0.9, 0.7, 1.8], [1.9, 0.5, 1.6], [4.4, 1.8, 1.5]], [-1.0, -1.2, -1.6]
POINTS = torch.rand(300, 4, generator=torch.Generator().manual_seed(0))
POINTS = POINTS * torch.tensor([4.8, 3.2, 4, 1]) + torch.tensor([0, -1.6, -3, 0])
IMAGE = torch.randint(256, (3, 64, 96), generator=torch.Generator().manual_seed(0)).byte()
PROJECTION = torch.tensor([[48.3, -60.7, 0, 97], [32.1, 0, -40.9, 23], [1, 0, 0, 2]])


class Twin(OrderedDict):
    """A state dict that grows as its layers are run."""

    def __init__(self, detector, classes=3, **sizes):
        torch.manual_seed(0)
        with torch.no_grad():
            features = getattr(self, detector)(**sizes)
        maps = [
            self.conv(f"bbox_head.conv_{name}", features, 2 * classes * width, 1, bias=True)
            for name, width in (("cls", classes), ("reg", 7), ("dir_cls", 2))
        ]
        # By (cell, anchor's class, heading, output).
        self.outputs = torch.cat(
            [m[0].flatten(1).T.unflatten(1, (classes, 2, -1)) for m in maps], 3
        )

    def draw(self, name, *shape, fan_in=None):
        self[name] = torch.randn(shape) * (2 / (fan_in or math.prod(shape[1:]))) ** 0.5
        return self[name]

    def norm(self, name, x, eps=1e-3):
        parts = ("running_mean", "running_var", "weight", "bias")
        for part, least in zip(parts, (-0.5, 0.5, 0.5, -0.2)):
            self[f"{name}.{part}"] = torch.rand(x.shape[1]) + least
        self[f"{name}.num_batches_tracked"] = torch.tensor(7)
        return F.batch_norm(x, *(self[f"{name}.{part}"] for part in parts), eps=eps)

    def conv(self, name, x, width, size=3, stride=1, padding=None, bias=False):
        weight = self.draw(f"{name}.weight", width, x.shape[1], *[size] * (x.ndim - 2))
        bias = self.draw(f"{name}.bias", width) if bias else None
        convolve = F.conv2d if x.ndim == 4 else F.conv3d
        return convolve(x, weight, bias, stride, size // 2 if padding is None else padding)

    def bev(self, x, widths, depths, strides, up):
        joined = []
        for block, (width, depth, stride) in enumerate(zip(widths, depths, strides)):
            for layer in range(depth):
                name = f"backbone.blocks.{block}"
                x = self.conv(f"{name}.{3 * layer}", x, width, stride=1 if layer else stride)
                x = self.norm(f"{name}.{3 * layer + 1}", x).relu()
            name, size = f"neck.deblocks.{block}", 2**block
            weight = self.draw(f"{name}.0.weight", width, up, size, size, fan_in=width)
            joined.append(self.norm(f"{name}.1", F.conv_transpose2d(x, weight, stride=size)).relu())
        return torch.cat(joined, 1)

    def pointpillars(self, width=8, bev=((8, 12), (2, 3), (2, 2), 6)):
        cells = ((POINTS[:, :2] - torch.tensor(RANGE[:2])) / 0.2).long()
        pillars, slots = cells.unique(dim=0), []
        for cell in pillars:
            own = POINTS[(cells == cell).all(1)][:2]
            centre = torch.tensor([*(cell * 0.2 + 0.1 + torch.tensor(RANGE[:2])), -1])
            offsets = own[:, :3] - centre
            rows = torch.cat([offsets, own[:, 3:], own[:, :3] - own[:, :3].mean(0), offsets], 1)
            slots.append(F.pad(rows, (0, 0, 0, 2 - len(own))))
        name = "voxel_encoder.pfn_layers.0"
        x = self.draw(f"{name}.linear.weight", width, 10) @ torch.stack(slots).mT
        canvas = torch.zeros(1, width, 16, 24)
        canvas[0, :, pillars[:, 1], pillars[:, 0]] = self.norm(f"{name}.norm", x).relu().amax(2).T
        return self.bev(canvas, *bev)

    def sparse(self, name, x, active, width, kernel=(3, 3, 3), stride=1, padding=1):
        name = f"middle_encoder.{name}"
        weight = self.draw(f"{name}.0.weight", width, *kernel, x.shape[1]).movedim(4, 1)
        if stride != 1:
            active = F.max_pool3d(active, kernel, stride, padding)
        x = self.norm(f"{name}.1", F.conv3d(x, weight, None, stride, padding))
        return x.relu() * active, active

    def second(self, widths=(4, 6, 6), depth=1, out=5, bev=((8, 12), (2, 3), (1, 2), 6)):
        x, active = torch.zeros(1, 4, 41, 16, 48), torch.zeros(1, 1, 41, 16, 48)
        cells = ((POINTS[:, :3] - torch.tensor(RANGE[:3])) / torch.tensor([0.1, 0.2, 0.1])).long()
        for cell in cells:
            column, row, layer = cell
            x[0, :, layer, row, column] = POINTS[(cells == cell).all(1)].mean(0)
            active[0, 0, layer, row, column] = 1
        state = self.sparse("conv_input", x, active, widths[0])
        state = self.sparse("encoder_layers.encoder_layer1.0", *state, widths[0])
        for stage, width in enumerate(widths[1:], 2):
            name, padding = f"encoder_layers.encoder_layer{stage}", (int(stage < len(widths)), 1, 1)
            state = self.sparse(f"{name}.0", *state, width, stride=2, padding=padding)
            for layer in range(1, depth + 1):
                state = self.sparse(f"{name}.{layer}", *state, width)
        x, _ = self.sparse("conv_out", *state, out, (3, 1, 1), (2, 1, 1), 0)
        return self.bev(x.flatten(1, 2), *bev)

    def imvoxelnet(self):
        resnet = torchvision.models.resnet18().eval()
        for name, tensor in resnet.state_dict().items():
            if not name.startswith("fc"):
                self[f"backbone.{name}"] = tensor.uniform_(0.5, 1) if tensor.ndim == 1 else tensor
        x = (IMAGE[None] - torch.tensor([90.0, 110, 130])[:, None, None]) / 50
        layers = list(resnet.children())[:-2]
        levels = list(itertools.accumulate(layers, lambda x, layer: layer(x), initial=x))[-4:]
        x = torch.zeros(1, 4, 1, 1)
        for number, level in reversed(list(enumerate(levels))):
            lateral = self.conv(f"neck.lateral_convs.{number}.conv", level, 4, 1, bias=True)
            x = lateral + F.interpolate(x, level.shape[2:])
            image = self.conv(f"neck.fpn_convs.{number}.conv", x, 4, bias=True)
        axes = [(torch.arange(n) + 0.5) * 0.4 + low for n, low in zip((12, 8, 10), RANGE)]
        u, v, depth = PROJECTION @ F.pad(torch.cartesian_prod(*axes), (0, 1), value=1).T
        places = torch.stack([u / depth / 48 - 1, v / depth / 32 - 1], 1)[None, None]
        x = F.grid_sample(image, places, "nearest", align_corners=True).view(1, 4, 12, 8, 10)

        def layer(name, x, width, **how):
            name = f"neck_3d.model.{name}"
            return self.norm(f"{name}.bn", self.conv(f"{name}.conv", x, width, **how), eps=1e-5)

        for stage, width in enumerate((8, 16, 6)):
            inner = layer(f"{2 * stage}.conv0", x, x.shape[1]).relu()
            x = (layer(f"{2 * stage}.conv1", inner, x.shape[1]) + x).relu()
            how = {"stride": (1, 1, 2)} if stage < 2 else {"padding": (1, 1, 0)}
            x = layer(2 * stage + 1, x, width, **how).relu()
        return x[..., 0].mT


HEAD = f"""
    bbox_head=dict(type='Anchor3DHead', num_classes=3, loss_bbox=dict(beta=1.0 / 9.0),
        anchor_generator=dict(type='AlignedAnchor3DRangeGenerator', rotations=[0, 1.5707963],
            sizes={SIZES}, ranges={[[0, -1.6, z, 4.8, 1.6, z] for z in BOTTOMS]})),
    test_cfg=dict(use_rotate_nms=True, nms_thr=0.2, score_thr=0.3, nms_pre=70, max_num=9))
"""
BEV = """
    backbone=dict(type='SECOND', layer_nums=[1, 2], layer_strides=%s, out_channels=[8, 12]),
    neck=dict(type='SECONDFPN', upsample_strides=[1, 2], out_channels=[6, 6]),"""
CONFIGS = {
    "pointpillars": f"""model = dict(type='VoxelNet',
    data_preprocessor=dict(voxel=True, voxel_layer=dict(max_num_points=2, max_voxels=(500, 900),
        point_cloud_range={RANGE}, voxel_size=[0.2, 0.2, 4])),
    voxel_encoder=dict(type='PillarFeatureNet', feat_channels=[8], voxel_size=[0.2, 0.2, 4],
        point_cloud_range={RANGE}),
    middle_encoder=dict(type='PointPillarsScatter', output_shape=[16, 24]),
    {BEV % [2, 2]}{HEAD}
test_pipeline = [dict(type='MultiScaleFlipAug3D', transforms=[
    dict(type='PointsRangeFilter', point_cloud_range=[0, -40, -3, 70, 40, 1])])]""",
    # As 1.0 laid it out, with the voxel layer at the top.
    "second": f"""model = dict(type='VoxelNet', voxel_encoder=dict(type='HardSimpleVFE'),
    voxel_layer=dict(max_voxels=900, point_cloud_range={RANGE}, voxel_size=[0.1, 0.2, 0.1]),
    middle_encoder=dict(type='SparseEncoder', sparse_shape=[41, 16, 48], output_channels=5,
        encoder_channels=((4,), (6, 6), (6, 6)), encoder_paddings=((1,), (1, 1), ((0, 1, 1), 1))),
    {BEV % [1, 2]}{HEAD}""",
    "imvoxelnet": f"""model = dict(type='ImVoxelNet', n_voxels=[12, 8, 10],
    data_preprocessor=dict(mean=[90, 110, 130], std=[50, 50, 50], pad_size_divisor=32),
    backbone=dict(type='mmdet.ResNet', depth=18, norm_cfg=dict(type='BN', requires_grad=False)),
    neck=dict(type='mmdet.FPN', in_channels=[64, 128, 256, 512], out_channels=4),
    neck_3d=dict(type='OutdoorImVoxelNeck', in_channels=4, out_channels=6),
    prior_generator=dict(type='AlignedAnchor3DRangeGenerator', ranges=[{RANGE}]),{HEAD}
test_dataloader = dict(dataset=dict(pipeline=[dict(type='Resize', scale=(640, 192))]))
test_pipeline = [dict(type='Resize', scale=(1280, 384))]""",
}
ZOO = {
    "pointpillars": {"width": 64, "bev": ((64, 128, 256), (4, 6, 6), (2, 2, 2), 128)},
    "second": {
        "widths": (16, 32, 64, 64),
        "depth": 2,
        "out": 128,
        "bev": ((128, 256), (6, 6), (1, 2), 256),
    },
}
