"""The compiled step's check, capacities and fallbacks.

Most of these run its fixed-shape code as it is, since a real compiler takes minutes.
"""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

from benchmarks.gpu.profiles import host_waits, profile
from benchmarks.harness import DETECTORS, ROOT
from dw2d3d.engine import compiled_step
from dw2d3d.engine.compiled_step import FORCE, CompiledStep
from dw2d3d.engine.step import EagerStep
from dw2d3d.engine.step_check import as_a_trial
from dw2d3d.ops import custom, sparse

FLOAT32 = ["SOLVER.AMP.ENABLED", False]
COMPILED = ["SOLVER.COMPILE", True]
AGREES, GIVES_UP = "agrees with the eager step", "Training goes on eagerly"


@pytest.fixture
def use_compiler(monkeypatch):
    def use(compiler):
        monkeypatch.setattr(CompiledStep, "compiler", staticmethod(compiler))

    monkeypatch.setenv(FORCE, "1")
    monkeypatch.setattr(custom, "_kernels_allowed", True)  # a failed check turns them off
    monkeypatch.setattr(custom, "_tried", set())
    use(lambda function, **options: function)
    return use


def log_of(run):
    return (run / "log.txt").read_text()


def gradient(model):
    return torch.cat([each.grad.flatten() for each in model.parameters() if each.requires_grad])


def weights(run):
    return torch.load(run / "model_final.pth", weights_only=True)["model"]


@pytest.mark.parametrize("name", DETECTORS)
def test_the_dry_run_finds_one_graph_no_wait_and_no_recompile(name):
    command = [sys.executable, "-m", "benchmarks", "gpu", "--dry-run", name]
    table = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    titles, _, cells = (line.strip("| ").split(" | ") for line in table.splitlines())
    row = dict(zip(titles, cells))
    assert "Failure" not in row
    assert (row["Graphs"], row["Host waits"], row["Recompiles"]) == ("1", "0", "0")
    if DETECTORS[name] == "coco" or name in ("mvxnet", "imvoxelnet"):
        assert int(row["Batch shapes"]) > 1


@pytest.mark.parametrize(
    "read", [lambda x: x.sum().item(), lambda x: x[x > 1], lambda x: bool(x[0]), torch.unique]
)
def test_the_dry_run_notices_a_wait(read):
    values = torch.arange(4.0)
    with profile("cpu") as events:
        read(values)
    assert host_waits(events, values.device)


def test_batches_past_a_capacity_are_repeated_and_then_get_a_larger_one(
    train_net, use_compiler, monkeypatch
):
    keys = [*FLOAT32, "SOLVER.MAX_ITER", 10, "SOLVER.CHECKPOINT_PERIOD", 2, "DATASETS.TEST", ""]
    eager = train_net("pointpillars_dw", *keys, output="eager")
    usual, compilations = compiled_step._round_capacity, []
    use_compiler(lambda function, **options: compilations.append(function) or function)
    monkeypatch.setattr(compiled_step, "_round_capacity", lambda n: usual(n) if compilations else 2)
    # A real first batch fits, so that the check passes.
    monkeypatch.setattr(compiled_step.Reference, "worst_difference", lambda *_: (0.0, ""))
    run = train_net("pointpillars_dw", *keys, *COMPILED)
    assert log_of(run).count("overflowed") == 3 and len(compilations) == 2
    sixth = [torch.load(each / "model_0000005.pth", weights_only=True) for each in (run, eager)]
    torch.testing.assert_close(sixth[0]["model"], sixth[1]["model"], rtol=0, atol=0)
    torch.testing.assert_close(weights(run), weights(eager), rtol=0.02, atol=0.02)


@pytest.mark.parametrize("amp", [False, True], ids=["float32", "bf16"])
@pytest.mark.parametrize("fault", [None, "forward", "input gradient", "weight gradient"])
def test_a_wrong_kernel_trips_the_check(train_net, use_compiler, monkeypatch, fault, amp):
    def without_a_tap(weight, wrong):
        return weight * (torch.arange(len(weight)) != 4)[:, None, None] if wrong else weight

    def forward(features, weight, table):
        with custom.twins_only():
            return sparse._sparse_conv(features, without_a_tap(weight, fault == "forward"), table)

    def backward(gradient, features, weight, table):
        weight = without_a_tap(weight, fault == "input gradient")
        with custom.twins_only():
            of_input, of_weight = sparse._sparse_conv_backward(gradient, features, weight, table)
        return of_input, of_weight.flip(0) if fault == "weight gradient" else of_weight

    kernels = SimpleNamespace(sparse_conv=forward, sparse_conv_backward=backward)
    monkeypatch.setitem(sys.modules, "dw2d3d.ops.kernels.triton_sparse", kernels)
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    run = train_net("second_dw", *COMPILED, "SOLVER.AMP.ENABLED", amp, "DATASETS.TEST", "")
    assert (log_of(run).count(GIVES_UP), AGREES in log_of(run)) == (bool(fault), not fault)
    assert custom._kernels_allowed == (not fault)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("kernel", [None, lambda features, *_: features.new_ones(1, 1)])
def test_the_twins_take_over_from_a_broken_kernel(
    train_net, use_compiler, monkeypatch, compiled, kernel
):
    keys = [*FLOAT32, "DATASETS.TEST", ""]
    with_twins = train_net("second_dw", *keys, output="twins")
    kernels = SimpleNamespace(sparse_conv=kernel)
    monkeypatch.setitem(sys.modules, "dw2d3d.ops.kernels.triton_sparse", kernels)
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    run = train_net("second_dw", *keys, "SOLVER.COMPILE", compiled)
    assert log_of(run).count("slower operators stand in") == 1
    torch.testing.assert_close(weights(run), weights(with_twins), rtol=0, atol=0)


def test_training_goes_on_as_if_eager_when_compiling_fails(train_net, use_compiler):
    def broken(graph, inputs):
        raise OSError("no C compiler")

    use_compiler(lambda function, **options: torch.compile(function, backend=broken, **options))
    keys = [*FLOAT32, "DATASETS.TEST", ""]
    run = train_net("pointpillars_dw", *keys, *COMPILED)
    (line,) = (line for line in log_of(run).splitlines() if GIVES_UP in line)
    assert "no C compiler" in line
    eager = train_net("pointpillars_dw", *keys, output="eager")
    torch.testing.assert_close(weights(run), weights(eager), rtol=0, atol=0)


@pytest.mark.skipif(
    not torch.cuda.is_available() and os.environ.get(FORCE) != "1",
    reason=f"Inductor takes minutes for each on a CPU; set {FORCE}=1",
)
@pytest.mark.parametrize("name", ["fcos", "faster_rcnn", "pointpillars", "second", "votenet"])
def test_thirty_steps_compiled_by_inductor_follow_the_eager_ones(train_net, monkeypatch, name):
    """Two runs drift apart by rounding alone, so both take each step from the same weights."""
    errors = []

    def both_ways(step, batch):
        assert step.fast
        with as_a_trial(step.model), torch.random.fork_rng():
            loss = EagerStep.__call__(step, batch).values[0]
            expected = gradient(step.model)
        report = compiled(step, batch)
        gap = (gradient(step.model) - expected).norm() / expected.norm()
        errors.append([abs(report.values[0] / loss - 1), gap])
        return report

    compiled = CompiledStep.__call__
    monkeypatch.setattr(CompiledStep, "__call__", both_ways)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    keys = [*FLOAT32, *COMPILED, "SOLVER.MAX_ITER", 30, "DATASETS.TEST", ""]
    train_net(f"{name}_dw", *keys, "MODEL.DEVICE", "cuda" if torch.cuda.is_available() else "cpu")
    errors = torch.tensor(errors)
    # Rounding can flip a ranking or a ReLU in a few steps.
    assert len(errors) == 30 and (errors.median(0).values < torch.tensor([1e-4, 0.02])).all()
    assert errors[:, 0].max() < 0.02


@pytest.mark.parametrize(
    "name", ["retinanet", "faster_rcnn", "pointpillars", "centerpoint", "votenet"]
)
def test_the_detected_score_is_part_of_the_one_graph(train_net, use_compiler, name):
    use_compiler(lambda function, **options: torch.compile(function, backend="eager", **options))
    keys = ["MODEL.DETECTED_SCORE.ENABLED", True, "DATASETS.TEST", ""]
    log = log_of(train_net(name, *FLOAT32, *COMPILED, *keys))
    assert AGREES in log and GIVES_UP not in log and "loss_score" in log
