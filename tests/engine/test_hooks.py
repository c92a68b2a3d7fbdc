"""A user's own Detectron2 hooks."""

from detectron2.engine import HookBase

from dw2d3d.config import load_config
from dw2d3d.engine import train
from tests.engine.commands import NO_TEST, logged


class Recorder(HookBase):
    def __init__(self):
        self.calls = []

    def before_train(self):
        self.calls.append("start")

    def after_step(self):
        self.calls.append(self.trainer.iter)
        self.trainer.storage.put_scalar("mine", self.trainer.iter, smoothing_hint=False)

    def after_train(self):
        self.calls.append("end")

    def state_dict(self):
        return {"calls": self.calls}

    def load_state_dict(self, state):
        self.calls = state["calls"]


def test_a_hook_runs_after_every_step_and_is_resumed_with_its_state(quick_words, tmp_path):
    def calls(steps, **options):
        overrides = quick_words("fcos_dw", *NO_TEST, "SOLVER.MAX_ITER", steps)[3:]
        train(load_config("fcos_dw", overrides, demo=True), hooks=[hook := Recorder()], **options)
        return hook.calls

    assert calls(3) == ["start", 0, 1, 2, "end"]
    assert logged(tmp_path / "run")[-1]["mine"] == 2
    assert calls(5, resume=True) == ["start", 0, 1, 2, "start", 3, 4, "end"]
