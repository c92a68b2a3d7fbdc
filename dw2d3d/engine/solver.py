"""The optimiser and its schedule."""

from __future__ import annotations

from bisect import bisect_right
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.solver import get_default_optimizer_params
from detectron2.utils import comm
from fvcore.common.param_scheduler import CosineParamScheduler
from torch import Tensor, distributed, nn

_CYCLE_RISE, _CYCLE_PEAK, _CYCLE_END, _CYCLE_BETA_DIP = 0.4, 10.0, 1e-4, 0.1
_Group = dict[str, Any]  # one of an optimiser's parameter groups


class Solver:
    """Turns accumulated gradients into one update, reading nothing back from the device."""

    def __init__(self, cfg: CfgNode, model: nn.Module) -> None:
        self.settings = solver = cfg.SOLVER
        groups = get_default_optimizer_params(
            model,
            base_lr=solver.BASE_LR,
            weight_decay=solver.WEIGHT_DECAY,
            weight_decay_norm=solver.WEIGHT_DECAY_NORM,
            bias_lr_factor=solver.BIAS_LR_FACTOR,
            weight_decay_bias=solver.WEIGHT_DECAY_BIAS,
        )
        if solver.BACKBONE_LR_FACTOR != 1 and hasattr(model, "backbone"):
            groups = _with_resnet_lr(groups, model.backbone, solver.BACKBONE_LR_FACTOR)
        self.parameters = [parameter for group in groups for parameter in group["params"]]
        self.base_lrs = [group["lr"] for group in groups]
        self.gradients = _share_gradient_buffer(self.parameters)
        self.optimizer: Any
        if solver.OPTIMIZER == "AdamW":
            self.optimizer = torch.optim.AdamW(groups, betas=solver.BETAS, fused=True)
            # Made now and not at the first step, so that `state_tensors` is whole.
            for parameter in self.parameters:
                moments = {name: torch.zeros_like(parameter) for name in ("exp_avg", "exp_avg_sq")}
                self.optimizer.state[parameter] = {"step": parameter.new_zeros(()), **moments}
        else:
            self.optimizer = torch.optim.SGD(
                groups, momentum=solver.MOMENTUM, nesterov=solver.NESTEROV, fused=True
            )
            # Left to itself, a skipped first step would leave these uninitialised.
            for parameter in self.parameters if solver.MOMENTUM else []:
                self.optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)

    @torch.no_grad()
    def update(self, step: int, loss: Tensor) -> Tensor:
        """Apply and clear the gradients, and return their norm.

        If that or the loss is not finite, on any process, the weights stay as they are.
        """
        for group, base in zip(self.optimizer.param_groups, self.base_lrs):
            group["lr"] = base * lr_factor(self.settings, step)
            if "betas" in group:
                group["betas"] = (first_beta(self.settings, step), self.settings.BETAS[1])
        self.gradients[0] += 0 * loss  # NaN if the loss is not finite, which the sum then spreads
        if comm.get_world_size() > 1:
            distributed.all_reduce(self.gradients.div_(comm.get_world_size()))
        norm = self.gradients.square().sum().sqrt()
        self._clip(norm)
        # A fused optimiser skips the step if this is 1, as it does for a GradScaler.
        self.optimizer.found_inf = (~norm.isfinite()).float()
        self.optimizer.step()
        self.gradients.zero_()
        return norm

    def _clip(self, norm: Tensor) -> None:
        clip = self.settings.CLIP_GRADIENTS
        if not clip.ENABLED:
            return
        if clip.CLIP_TYPE == "value":
            self.gradients.clamp_(-clip.CLIP_VALUE, clip.CLIP_VALUE)
        elif clip.CLIP_TYPE == "norm":
            for parameter in self.parameters:
                nn.utils.clip_grad_norm_(parameter, clip.CLIP_VALUE, clip.NORM_TYPE)
        else:
            size = norm if clip.NORM_TYPE == 2 else self.gradients.norm(clip.NORM_TYPE)
            self.gradients.mul_((clip.CLIP_VALUE / (size + 1e-6)).clamp(max=1))

    def state_tensors(self) -> list[Tensor]:
        """The weights and the optimiser's state: all that an update changes."""
        states = self.optimizer.state.values()
        return [*self.parameters, *(tensor for state in states for tensor in state.values())]

    def state_dict(self) -> dict[int, Any]:
        """The optimiser's moments. Learning rates follow from the config and the step."""
        return self.optimizer.state_dict()["state"]

    def load_state_dict(self, state: dict[int, Any]) -> None:
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": state})


def lr_factor(solver: CfgNode, step: int) -> float:
    """The learning rate at a step, as a multiple of BASE_LR."""
    progress = step / solver.MAX_ITER
    if solver.LR_SCHEDULER_NAME == "Cyclic":
        factor = _cycle(progress, 1, _CYCLE_PEAK, _CYCLE_END)
    elif solver.LR_SCHEDULER_NAME == "WarmupCosineLR":
        factor = CosineParamScheduler(1, solver.BASE_LR_END / (solver.BASE_LR or 1))(progress)
    else:
        factor = solver.GAMMA ** bisect_right(sorted(solver.STEPS), step)
    if step < solver.WARMUP_ITERS:
        done = step / solver.WARMUP_ITERS if solver.WARMUP_METHOD == "linear" else 0
        factor *= (1 - done) * solver.WARMUP_FACTOR + done
    return factor


def first_beta(solver: CfgNode, step: int) -> float:
    """AdamW's β₁, which dips while a cyclic learning rate peaks."""
    beta = solver.BETAS[0]
    if solver.LR_SCHEDULER_NAME != "Cyclic":
        return beta
    return _cycle(step / solver.MAX_ITER, beta, max(beta - _CYCLE_BETA_DIP, 0), beta)


def _cycle(progress: float, start: float, middle: float, end: float) -> float:
    if progress < _CYCLE_RISE:
        return CosineParamScheduler(start, middle)(progress / _CYCLE_RISE)
    return CosineParamScheduler(middle, end)((progress - _CYCLE_RISE) / (1 - _CYCLE_RISE))


def _with_resnet_lr(groups: list[_Group], backbone: Any, factor: float) -> list[_Group]:
    """The groups, with the backbone's ResNet split off at `factor` times their learning rate."""
    resnet = set(getattr(backbone, "bottom_up", backbone).parameters())
    return [
        {**group, "params": members, "lr": group["lr"] * (factor if is_resnet else 1)}
        for group in groups
        for is_resnet in (False, True)
        if (members := [p for p in group["params"] if (p in resnet) == is_resnet])
    ]


def _share_gradient_buffer(parameters: list[Tensor]) -> Tensor:
    """Make all gradients views of one vector, so that one kernel sums, clips or clears them.

    They also keep their addresses, as a CUDA graph needs.
    """
    sizes = [-(-parameter.numel() // 16) * 16 for parameter in parameters]  # keeps each aligned
    buffer = parameters[0].new_zeros(sum(sizes))
    for parameter, part in zip(parameters, buffer.split(sizes)):
        parameter.grad = part.as_strided(parameter.shape, parameter.stride())
    return buffer
