"""Reading what `torch.save` wrote, without importing or calling anything that it names.

`torch.load` either refuses a file over objects that we do not need, or runs them.
"""

from __future__ import annotations

import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import IO, Any, NamedTuple

import torch
from torch import Tensor

from dw2d3d.errors import UserError

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_DTYPES = {
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}


def read_torch_file(path: Path) -> tuple[dict[str, Tensor], Mapping[str, Any]]:
    """The weights and the "meta" of a training checkpoint or of a bare state dict."""
    with path.open("rb") as file:
        try:
            is_zip = file.read(2) == b"PK"
            file.seek(0)
            content, read = _open_zip(file) if is_zip else _open_legacy(file)
            read = cache(read)  # tensors may share a storage
            weights = {
                name.removeprefix("module."): stored.load(read)
                for name, stored in content.get("state_dict", content).items()
                if isinstance(stored, _StoredTensor)
            }
        except Exception as error:  # a damaged file can raise nearly anything
            raise UserError(
                f"{path} is damaged, or is no PyTorch checkpoint ({type(error).__name__})"
            ) from None
    meta = content.get("meta")
    return weights, meta if isinstance(meta, Mapping) else {}


_Reader = Callable[[str], bytearray]  # from a storage's key to its bytes


class _StoredTensor(NamedTuple):
    storage: tuple[str, torch.dtype]
    offset: int
    shape: Sequence[int]
    strides: Sequence[int]

    def load(self, read: _Reader) -> Tensor:
        key, dtype = self.storage
        numbers = torch.frombuffer(read(key), dtype=dtype) if read(key) else torch.empty(0)
        return numbers.as_strided(self.shape, self.strides, self.offset)


class _Inert:
    """Stands for every other class, function and object, and drops all that it is given."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __call__(self, *args: Any) -> _Inert:
        return self

    __setstate__ = __setitem__ = append = extend = add = __init__


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="latin1")
        self.dtypes: dict[str, torch.dtype] = {}

    def find_class(self, module: str, name: str) -> Any:
        stand_ins = {
            "collections.OrderedDict": OrderedDict,
            "torch._utils._rebuild_tensor_v2": lambda *parts: _StoredTensor(*parts[:4]),
            "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
        }
        return stand_ins.get(f"{module}.{name}") or _DTYPES.get(name, _Inert)

    def persistent_load(self, reference: Any) -> tuple[str, torch.dtype]:
        _, dtype, key, *_ = reference
        self.dtypes[key] = dtype
        return key, dtype


def _open_zip(file: IO[bytes]) -> tuple[Any, _Reader]:
    archive = zipfile.ZipFile(file)
    folder = archive.namelist()[0].partition("/")[0]
    content = _Unpickler(archive.open(f"{folder}/data.pkl")).load()
    return content, lambda key: bytearray(archive.read(f"{folder}/data/{key}"))


def _open_legacy(file: IO[bytes]) -> tuple[Any, _Reader]:
    """Three pickled headers, the content, the storages' keys, and each one's length and bytes."""
    magic, _, _ = (_Unpickler(file).load() for _ in range(3))
    if magic != _LEGACY_MAGIC:
        raise pickle.UnpicklingError("not PyTorch's format")
    unpickler = _Unpickler(file)
    content, storages = unpickler.load(), {}
    for key in _Unpickler(file).load():
        count = int.from_bytes(file.read(8), "little")
        storages[key] = bytearray(file.read(count * unpickler.dtypes[key].itemsize))
    return content, storages.__getitem__
