import os
import pickle

import pytest
import torch
import torchvision
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file

from dw2d3d import Predictor
from dw2d3d.checkpoint.checkpointer import Checkpointer
from dw2d3d.checkpoint.weights import read_weights
from dw2d3d.config import load_config
from dw2d3d.engine.run import load_detector
from dw2d3d.errors import UserError
from dw2d3d.modeling.build import build_detector

CPU = ["MODEL.DEVICE", "cpu"]


def load(cfg, source, whole=False):
    model = build_detector(cfg).eval()
    Checkpointer(model, cfg).restore(read_weights(str(source), cfg), str(source), whole=whole)
    return model


@pytest.mark.parametrize(("config", "depth"), [("fcos_dw_small", 18), ("faster_rcnn", 50)])
def test_hub_weights_give_torchvisions_features(config, depth):
    theirs = getattr(torchvision.models, f"resnet{depth}")().eval()
    file = hf_hub_download(f"timm/resnet{depth}.tv_in1k", "model.safetensors")
    theirs.load_state_dict(load_file(file))
    cfg = load_config(config, CPU)
    ours = load(cfg, cfg.MODEL.WEIGHTS)
    image = torch.rand(3, 64, 96, generator=torch.Generator().manual_seed(0))
    normalized = torchvision.transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    with torch.no_grad():
        expected = torch.nn.Sequential(*list(theirs.children())[:-2])(normalized(image)[None])
        found = ours.backbone.bottom_up(ours.preprocess_image([{"image": image * 255}]).tensor)
    torch.testing.assert_close(found["res5"], expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("MODEL.RESNETS.STRIDE_IN_1X1 True", "STRIDE_IN_1X1 False"),
        ("INPUT.FORMAT BGR", "INPUT.FORMAT RGB"),
        ("MODEL.WEIGHTS hf://timm/resnet18.tv_in1k", "not the ResNet of this config"),
    ],
)
def test_hub_weights_that_would_give_wrong_features_are_refused(overrides, message):
    cfg = load_config("fcos", CPU + overrides.split())
    with pytest.raises(UserError, match=message):
        load(cfg, cfg.MODEL.WEIGHTS)


@pytest.mark.parametrize("protocol", [2, 5])
def test_a_model_zoo_pickle_loads(tmp_path, protocol):
    cfg = load_config("retinanet_dw", CPU, demo=True)
    weights = build_detector(cfg).state_dict()
    arrays = {name: tensor.numpy() for name, tensor in weights.items()}
    zoo = pickle.dumps({"model": arrays, "__author__": "Detectron2 Model Zoo"}, protocol)
    (tmp_path / "zoo.pkl").write_bytes(zoo)
    torch.testing.assert_close(load(cfg, tmp_path / "zoo.pkl", whole=True).state_dict(), weights)


@pytest.mark.parametrize("name", ["plain.pth", "wrapped.pth", "model.safetensors"])
def test_a_local_resnet_loads_as_a_backbone(tmp_path, name):
    weights = torchvision.models.resnet18(num_classes=1).state_dict()
    wrapped = {"state_dict": {f"module.{key}": value for key, value in weights.items()}}
    save = torch.save if name.endswith("pth") else save_file
    save(wrapped if name == "wrapped.pth" else weights, tmp_path / name)
    resnet = load(load_config("fcos_dw_small", CPU), tmp_path / name).backbone.bottom_up
    assert torch.equal(resnet.res5[0].shortcut.weight, weights["layer4.0.downsample.0.weight"])
    with pytest.raises(UserError, match="no config and classes"):
        Predictor(tmp_path / name)


def test_a_deeper_resnet_is_not_cut_to_fit(tmp_path):
    torch.save(torchvision.models.resnet34().state_dict(), tmp_path / "x.pth")
    with pytest.raises(UserError, match="it has 34 layers"):
        load(load_config("fcos_dw_small", CPU), tmp_path / "x.pth")


@pytest.mark.parametrize("name", ["zoo.pkl", "with_statistics.pkl", "model_final.pth"])
def test_a_zoo_detector_gets_the_input_that_it_was_trained_on(tmp_path, name):
    slim = "MODEL.RESNETS.WIDTH_PER_GROUP 4 MODEL.RESNETS.RES2_OUT_CHANNELS 16 DATASETS.CLASSES a "
    slim += "MODEL.FPN.OUT_CHANNELS 8 MODEL.RETINANET.NUM_CLASSES 1 MODEL.DEVICE cpu"
    slim += " DATASETS.TEST []"
    zoo_input = "INPUT.FORMAT BGR MODEL.PIXEL_MEAN 103.53,116.28,123.675 MODEL.PIXEL_STD 1,1,1 "
    zoo_input += "MODEL.RESNETS.STRIDE_IN_1X1 True"
    theirs = build_detector(load_config("retinanet", f"{slim} {zoo_input}".split())).eval()
    stem = theirs.backbone.bottom_up.stem.conv1
    stem.norm.running_var[:] = 57**2 * stem.weight.detach().square().sum((1, 2, 3))
    weights = {**theirs.state_dict(), "anchor_generator.cell_anchors.0": torch.zeros(9, 4)}
    if name == "with_statistics.pkl":
        weights.update(pixel_mean=theirs.pixel_mean, pixel_std=theirs.pixel_std)
    path, arrays = tmp_path / name, {key: tensor.numpy() for key, tensor in weights.items()}
    if path.suffix == ".pth":  # as Detectron2's own trainer saves it
        torch.save({"model": weights, "iteration": 9}, path)
    else:
        path.write_bytes(pickle.dumps({"model": arrays, "__author__": "Detectron2 Model Zoo"}))

    cfg = load_config("retinanet", [*slim.split(), "MODEL.WEIGHTS", str(path)])
    (cfg, *_), ours = load_detector(cfg)
    image = [{"image": torch.rand(3, 64, 64) * 255}]
    assert cfg.INPUT.FORMAT == "BGR"
    with torch.no_grad():
        features = (
            model.backbone(model.preprocess_image(image).tensor) for model in (ours, theirs)
        )
        torch.testing.assert_close(*features)

    # A run that started from those weights is scored with the recipe's config alone.
    Checkpointer(ours, cfg).write(tmp_path / "tuned.pth")
    cfg = load_config("retinanet", [*slim.split(), "MODEL.WEIGHTS", str(tmp_path / "tuned.pth")])
    assert load_detector(cfg)[1].pixel_std.tolist() == theirs.pixel_std.tolist()


@pytest.mark.parametrize("scale", ["bn_s", "bn_gamma"])
def test_a_caffe2_backbone_gets_its_input_or_is_refused(tmp_path, scale):
    def read(groups):
        shapes = {"2b_w": (4, 4 // groups, 3, 3), "2c_w": (16, 4, 1, 1), f"2c_{scale}": (16,)}
        blobs = {f"res2_0_branch{key}": torch.ones(x).numpy() for key, x in shapes.items()}
        (tmp_path / "R.pkl").write_bytes(pickle.dumps(blobs))
        return read_weights(str(tmp_path / "R.pkl"), load_config("fcos"))["input"]

    assert read(1)["INPUT.FORMAT"] == "BGR" and read(1)["MODEL.RESNETS.STRIDE_IN_1X1"]
    with pytest.raises(UserError, match=r"needs INPUT\.FORMAT BGR"):
        read(2)


@pytest.mark.parametrize("name", ["weights.pkl", "weights.pth"])
def test_code_in_a_weights_file_is_not_run(tmp_path, name):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with (tmp_path / name).open("wb") as file:
        (pickle.dump if name.endswith("pkl") else torch.save)({"model": MakesAFolder()}, file)
    with pytest.raises(UserError, match="more than tensors"):
        read_weights(str(tmp_path / name), load_config("fcos"))
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"dw2d3d_format": 2, "model": {}}, "newer dw2d3d"),
        ({"other.weight": torch.zeros(1)}, "no weight that fits"),
        ({"epoch": 3}, "no named weights"),
    ],
)
def test_a_file_that_is_of_no_use_is_refused(tmp_path, content, message):
    torch.save(content, tmp_path / "x.pth")
    with pytest.raises(UserError, match=message):
        load(load_config("fcos", CPU, demo=True), tmp_path / "x.pth")


def test_a_failed_save_keeps_the_earlier_checkpoint(tmp_path, monkeypatch):
    cfg = load_config("fcos", ["OUTPUT_DIR", str(tmp_path)])
    saver = Checkpointer(torch.nn.Linear(2, 2), cfg)
    saver.write(tmp_path / "model_final.pth")
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}

    def fill_the_disk(_, file):
        file.write(b"half")
        raise OSError("No space left on device")

    monkeypatch.setattr(torch, "save", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        saver.write(tmp_path / "model_final.pth")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == before
