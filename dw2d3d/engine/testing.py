"""Scoring a model on its test sets."""

from __future__ import annotations

import logging
import re
from collections.abc import Generator
from functools import partial
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.data import MapDataset
from detectron2.data.samplers import InferenceSampler
from detectron2.evaluation import inference_context, inference_on_dataset
from detectron2.utils import comm
from torch import nn
from torch.utils.data import BatchSampler

from dw2d3d.data.dataset import Datasets
from dw2d3d.data.pipelines.loading import Loader
from dw2d3d.engine import signals
from dw2d3d.engine.folder import files
from dw2d3d.engine.processes import on_main
from dw2d3d.engine.trainer import Results
from dw2d3d.modeling.build import spec_of

logger = logging.getLogger(__name__)


def test(cfg: CfgNode, model: nn.Module, datasets: Datasets, folder: Path) -> Results:
    """Metrics by data set, in float32, on the main process. Detections go to the folder."""
    on_main(lambda: files.start_detections(folder))
    spec, results = spec_of(cfg), {}
    pipeline = spec.pipeline(cfg)
    for number, (name, dataset) in enumerate(datasets.items()):
        share = [dataset.frames[index] for index in InferenceSampler(len(dataset.frames))]
        batches = list(BatchSampler(share, pipeline.test_batch_size, drop_last=False))
        inputs = MapDataset(batches, lambda frames: list(map(pipeline.test_input, frames)))
        loader = _Stoppable(inputs, range(len(batches)), cfg.DATALOADER.NUM_WORKERS)
        detections = files.detections_draft(folder)
        if len(datasets) > 1:
            detections /= f"{number}_{re.sub(r'[^A-Za-z0-9]+', '_', name)[-60:]}"
        evaluator = dataset.evaluator(dataset, cfg, detections)
        with inference_context(model):
            results[name] = inference_on_dataset(partial(spec.detect, model), loader, evaluator)
    if datasets:
        on_main(lambda: files.keep_detections(folder))
        logger.info("The detections are in %s", folder / "inference")
    return results


class _Stoppable(Loader):
    """Obeys held signals after each batch, as long as every process has one."""

    def __iter__(self) -> Generator[Any, None, None]:
        common = min(comm.all_gather(len(self)))
        for number, batch in enumerate(super().__iter__()):
            yield batch
            if number < common:
                signals.obey(signals.waiting())
