"""Reading weight files, without running any code that they hold."""

from __future__ import annotations

import pickle
import re
import zipfile
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.utils.file_io import PathManager
from safetensors.torch import load_file

from dw2d3d.checkpoint.zoo import take_input_settings
from dw2d3d.errors import UserError

FORMAT_KEY, FORMAT_VERSION = "dw2d3d_format", 1
HUB_PREFIX = "hf://"
_IMPORT_HINT = "If it is MMDetection3D's, convert it with `dw2d3d import-checkpoint`."

_ARRAY_PARTS = {
    ("numpy", "ndarray"),
    ("numpy", "dtype"),
    ("_codecs", "encode"),
    ("collections", "OrderedDict"),
    ("numpy.core.multiarray", "_reconstruct"),
    ("numpy.core.multiarray", "scalar"),
    ("numpy.core.numeric", "_frombuffer"),
}
_RESNET_NAMES = [
    (r"^(conv1|bn1)\.", r"stem.\1."),
    (r"^layer(\d)", lambda match: f"res{int(match[1]) + 1}"),
    (r"\bbn(\d)\.", r"conv\1.norm."),
    (r"downsample\.0", "shortcut"),
    (r"downsample\.1", "shortcut.norm"),
]


def read_weights(source: str, cfg: CfgNode) -> dict[str, Any]:
    """A checkpoint, with its weights under "model", from a path, a URL or hf://OWNER/NAME."""
    if source.startswith(HUB_PREFIX):
        _check_torchvision_input(source, cfg)  # before a long download
        return _as_backbone(_from_hub(source.removeprefix(HUB_PREFIX)), source, cfg)
    checkpoint = read_checkpoint(source)
    if FORMAT_KEY in checkpoint or not isinstance(checkpoint["model"], dict):
        return checkpoint
    if resnet := _torchvision_resnet(checkpoint["model"]):
        _check_torchvision_input(source, cfg)
        return _as_backbone(resnet, source, cfg)
    return {**checkpoint, "input": take_input_settings(checkpoint, source, cfg)}


def read_checkpoint(source: str) -> dict[str, Any]:
    """A checkpoint from a path or a URL, with nothing fitted to a config."""
    try:
        path = Path(PathManager.get_local_path(source)).expanduser()
    except OSError as error:
        raise UserError(f"cannot download MODEL.WEIGHTS {source}: {error}") from None
    if not path.is_file():
        raise UserError(f"the weights file {source} is missing")
    loaded = _load(path, source)
    if isinstance(loaded, dict) and _torchvision_resnet(loaded.get("state_dict")):
        loaded = loaded["state_dict"]  # as ImageNet training scripts save it
    if not isinstance(loaded, dict) or ("state_dict" in loaded and "model" not in loaded):
        raise UserError(f"{source} holds no named weights. {_IMPORT_HINT}")
    if loaded.get(FORMAT_KEY, 0) > FORMAT_VERSION:
        raise UserError(f"{source} is from a newer dw2d3d (format {loaded[FORMAT_KEY]}): upgrade")
    if FORMAT_KEY in loaded and not is_whole(path):
        raise UserError(f"{source} is damaged: its checksums do not match")
    return loaded if "model" in loaded else {"model": loaded}


def is_whole(checkpoint: Path) -> bool:
    """Whether its archive's checksums match, which `torch.load` does not check."""
    try:
        with zipfile.ZipFile(checkpoint) as archive:
            return archive.testzip() is None
    except PermissionError:
        raise
    except Exception:  # a damaged file can raise nearly anything
        return False


def _load(path: Path, source: str) -> Any:
    try:
        if path.suffix.lower() == ".pkl":
            return _zoo_pickle(path)
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged file can raise nearly anything
        if "legacy .tar format" in str(error):  # as torchvision's oldest files are
            raise UserError(
                f"{source} is in PyTorch's old tar format, which cannot be read safely. Download "
                "the same weights from a current torchvision, or as model.safetensors."
            ) from None
        raise UserError(
            f"{source} is damaged, or holds more than tensors and plain data "
            f"({type(error).__name__}). {_IMPORT_HINT}"
        ) from None


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        as_in_numpy_1 = module.replace("numpy._core.", "numpy.core.")
        if (as_in_numpy_1, name) not in _ARRAY_PARTS:
            raise pickle.UnpicklingError(f"{module}.{name} is not part of a NumPy array")
        return super().find_class(module, name)


def _zoo_pickle(path: Path) -> dict[str, Any]:
    """Read a .pkl file. One that names no author is Caffe2's, whose names Detectron2 maps."""
    with path.open("rb") as file:
        loaded = _ArrayUnpickler(file, encoding="latin1").load()
    if "__author__" in loaded:
        return loaded
    blobs = {k: v for k, v in loaded.get("blobs", loaded).items() if not k.endswith("_momentum")}
    return {"model": blobs, "__author__": "Caffe2", "matching_heuristics": True}


def _from_hub(repository: str) -> dict[str, Any]:
    from huggingface_hub import hf_hub_download

    try:
        return load_file(hf_hub_download(repository, "model.safetensors"))
    except Exception as error:  # the hub's client has no common base for its errors
        raise UserError(
            f"cannot download {repository} from the Hugging Face hub: {error}\n"
            "MODEL.WEIGHTS also takes a local file: its model.safetensors, or torchvision's .pth."
        ) from None


def _torchvision_resnet(weights: Any) -> dict[str, Any]:
    """The weights, if they are a ResNet's under torchvision's names; otherwise empty."""
    if not isinstance(weights, dict):
        return {}
    weights = {str(name).removeprefix("module."): tensor for name, tensor in weights.items()}
    return weights if weights.keys() >= {"conv1.weight", "layer1.0.conv1.weight"} else {}


def _check_torchvision_input(source: str, cfg: CfgNode) -> None:
    """Refuse settings with which torchvision's ResNet would load, but give wrong features."""
    if cfg.INPUT.FORMAT != "RGB" or min(cfg.MODEL.PIXEL_STD) == 1:
        raise UserError(
            f"{source} is an ImageNet backbone, and needs INPUT.FORMAT RGB, MODEL.PIXEL_MEAN "
            "123.675,116.28,103.53 and MODEL.PIXEL_STD 58.395,57.12,57.375"
        )
    if cfg.MODEL.RESNETS.DEPTH >= 50 and cfg.MODEL.RESNETS.STRIDE_IN_1X1:
        raise UserError(f"{source} needs MODEL.RESNETS.STRIDE_IN_1X1 False")


def _as_backbone(weights: dict[str, Any], source: str, cfg: CfgNode) -> dict[str, Any]:
    """A torchvision-style ResNet under Detectron2's names."""
    # A deeper one has all the names of a shallower one, and so would seem to fit.
    depth = 2 + sum(bool(re.fullmatch(r"layer\d\.\d+\.conv\d\.weight", name)) for name in weights)
    if depth != cfg.MODEL.RESNETS.DEPTH:
        raise UserError(
            f"{source} is not the ResNet of this config: it has {depth} layers, and "
            f"MODEL.RESNETS.DEPTH is {cfg.MODEL.RESNETS.DEPTH}"
        )
    renamed = {}
    for name, tensor in weights.items():
        for pattern, replacement in _RESNET_NAMES:
            name = re.sub(pattern, replacement, name)  # type: ignore[call-overload]
        renamed[name] = tensor
    return {"model": renamed, "backbone_only": True}
