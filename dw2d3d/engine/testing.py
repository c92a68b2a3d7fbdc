"""Scoring a model on its test sets."""

from __future__ import annotations

import logging
import re
from collections.abc import Generator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from detectron2.data.samplers import InferenceSampler
from detectron2.evaluation import inference_on_dataset
from detectron2.utils import comm
from torch import nn
from torch.utils.data import BatchSampler

from dw2d3d.data.dataset import Dataset
from dw2d3d.data.io.images import check_images
from dw2d3d.data.pipelines.loading import Loader
from dw2d3d.engine import signals
from dw2d3d.engine.domains import Domain
from dw2d3d.engine.folder import files
from dw2d3d.engine.processes import on_main
from dw2d3d.engine.trainer import Results

logger = logging.getLogger(__name__)


def test(
    model: nn.Module, domain: Domain, datasets: Mapping[str, Dataset], folder: Path
) -> Results:
    """Metrics by data set, in float32, on the main process. Detections go to the folder."""
    on_main(lambda: files.start_detections(folder))
    results = {}
    for number, (name, dataset) in enumerate(datasets.items()):
        inputs = _InBatches(domain.test_inputs(dataset.records))
        share = InferenceSampler(len(dataset.records))
        keys = list(BatchSampler(share, domain.test_batch_size, drop_last=False))
        loader = _Stoppable(inputs, keys, domain.cfg.DATALOADER.NUM_WORKERS)
        detections = files.detections_draft(folder)
        if len(datasets) > 1:
            detections /= f"{number}_{re.sub(r'[^A-Za-z0-9]+', '_', name)[-60:]}"
        results[name] = inference_on_dataset(model, loader, domain.evaluator(dataset, detections))
    if datasets:
        on_main(lambda: files.keep_detections(folder))
        logger.info("The detections are in %s", folder / "inference")
    return results


def check_inputs(domain: Domain, datasets: Mapping[str, Dataset]) -> None:
    """Read every frame now, so that a bad one cannot stop a run after its last step."""
    for name, dataset in datasets.items():
        check_images([record for record in dataset.records if "file_name" in record], name)
        scans = [record for record in dataset.records if "scan_file" in record]
        inputs: Any = domain.test_inputs(scans) if scans else []
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(partial(_try_reading, inputs), range(len(scans))))


def _try_reading(inputs: Any, index: int) -> None:
    inputs[index]


class _Stoppable(Loader):
    """Obeys held signals after each batch, as long as every process has one."""

    def __iter__(self) -> Generator[Any, None, None]:
        common = min(comm.all_gather(len(self)))
        for number, batch in enumerate(super().__iter__()):
            yield batch
            if number < common:
                signals.obey(signals.waiting())


class _InBatches:
    def __init__(self, inputs: Any) -> None:
        self.inputs = inputs

    def __getitem__(self, indices: list[int]) -> list[Any]:
        return [self.inputs[index] for index in indices]
