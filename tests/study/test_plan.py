"""Which runs count as the same, and so are not trained again."""

import json
import os
import sys

import pytest

from dw2d3d.config.loading import import_modules
from dw2d3d.errors import UserError
from dw2d3d.study.definition import Detector, Recipe, Study
from dw2d3d.study.plan import Plan

STUDY = Study("s", "s", {"A": Detector(Recipe("fcos_dw"))}, {"DW": {}}, range(2), demo=True)


@pytest.fixture
def folders(tmp_path, quick):
    def plan(*overrides, **changes):
        plan = Plan(STUDY._replace(**changes), tmp_path / "out", [*quick, *overrides])
        plan.folders.save()
        return {run.folder for run in plan.in_order()}

    return plan


def test_more_seeds_and_arms_add_only_their_own_runs(folders):
    first = folders()
    assert len(first) == 4
    more = folders(seeds=range(3), arms={"renamed": {}, "β2": {"MODEL.DW.BETA": 2}})
    assert first < more and len(more) == 9


def test_a_changed_config_is_another_run(folders):
    first = folders()
    assert not first & folders("SOLVER.BASE_LR", "0.0041")
    assert {f.name.split("_")[1] for f in first & folders("MODEL.DW.BETA", "2")} == {"baseline"}
    assert first == folders("DATALOADER.NUM_WORKERS", "3", evaluations=1)


def test_changed_labels_or_weights_are_another_run(folders, own_streets, tmp_path):
    weights = tmp_path / "start.pth"
    weights.write_bytes(b"one")
    keys = ["DATASETS.TRAIN", f"kitti:{own_streets}:train", "MODEL.WEIGHTS", str(weights)]
    first = folders(*keys)
    weights.write_bytes(b"two")
    second = folders(*keys)
    label = own_streets / "training/label_2/000000.txt"
    label.write_text(label.read_text().replace("Car", "Van"))
    assert len(first | second | folders(*keys)) == 12


def test_a_label_that_only_the_evaluator_reads_makes_another_run(folders, own_streets):
    keys = ["DATASETS.TEST", f"kitti:{own_streets}:train"]
    detectors = {"A": Detector(Recipe("pointpillars_dw"))}
    first = folders(*keys, detectors=detectors)
    label = own_streets / "training/label_2/000000.txt"
    name, _, rest = label.read_text().split(" ", 2)
    label.write_text(f"{name} 0.91 {rest}")  # truncation
    assert not first & folders(*keys, detectors=detectors)


def test_a_weighting_is_run_again_only_if_its_own_code_changes(folders, tmp_path):
    name = "edited_weights"
    source = f"""from dw2d3d import register_weighting
POWERS = {{}}
POWERS.update(a=2)
def power(): return POWERS["a"]
@register_weighting("{name}")
def mine(positives, verdict): return positives.ious ** power()
"""

    def planned(text):
        (tmp_path / f"{name}.py").write_text(text)
        sys.modules.pop(name, None)
        import_modules([str(tmp_path / f"{name}.py")])
        return folders(arms={"mine": {"MODEL.DW.WEIGHTING": name}})

    first = planned(source)
    assert first == planned(f"{source}# a comment\nimport math\nB = 1\nprint(math.sqrt(B))\n")
    assert len(first & planned(source.replace("a=2", "a=33"))) == 2


def test_a_plan_from_before_a_key_existed_is_still_its_run(folders):
    first = folders()
    for folder in first:
        plan = json.loads((folder / "plan.json").read_text())
        del plan["config"]["MODEL.DW.PARTA2_ROIS"]
        (folder / "plan.json").write_text(json.dumps(plan))
        folder.rename(f"{folder}0")
    assert folders() == {folder.with_name(f"{folder.name}0") for folder in first}


def test_a_plan_of_a_newer_format_is_refused(folders):
    (folders().pop() / "plan.json").write_text('{"format": 2}')
    with pytest.raises(UserError, match="newer dw2d3d"):
        folders()


def test_a_first_stage_is_planned_once_for_all_arms_and_seeds(tmp_path, rooms):
    study = STUDY._replace(detectors={"A": Detector(Recipe("imvotenet_dw"))})
    data = ["DATASETS.TRAIN", f"sunrgbd:{rooms}:train", "DATASETS.TEST", f"sunrgbd:{rooms}:val"]
    stage, *runs = Plan(study, tmp_path, data).in_order()
    assert stage.config["MODEL.META_ARCHITECTURE"] == "GeneralizedRCNN" and len(runs) == 4
    assert {run.cfg().MODEL.WEIGHTS for run in runs} == {str(stage.folder / "model_final.pth")}


def test_a_file_mended_in_place_is_another_run(folders, own_streets):
    keys = ["DATASETS.TRAIN", f"kitti:{own_streets}:train"]
    detectors = {"A": Detector(Recipe("pointpillars_dw"))}
    scan = own_streets / "training/velodyne/000003.bin"
    first, status = folders(*keys, detectors=detectors), scan.stat()
    scan.touch()
    assert first == folders(*keys, detectors=detectors)
    scan.write_bytes(scan.read_bytes()[:-16] + bytes(16))
    os.utime(scan, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert not first & folders(*keys, detectors=detectors)


MODULES = {
    "own_code.py": """import torch
from detectron2.modeling import META_ARCH_REGISTRY
from dw2d3d import register_weighting
from dw2d3d.modeling.image.fcos import DWFCOS
from own_parts import layers
from own_parts.powers import power as exponent
SCALE = 2
torch.backends.own_flag = 1
@register_weighting("own_code")
def mine(positives, verdict): return SCALE * positives.ious ** exponent()
""",
    "own_model.py": """from own_code import *
@META_ARCH_REGISTRY.register()
class OwnModel(DWFCOS):
    def widen(self): return layers.width() + 1
""",
    "own_parts/__init__.py": "",
    "own_parts/layers.py": "from .sizes import WIDTH\ndef width(): return WIDTH\n",
    "own_parts/sizes.py": "WIDTH = 8\n",
    "own_parts/powers.py": "def power(): return 3\n",
}
UNUSED = """
# a comment
from detectron2.data import DatasetCatalog
DatasetCatalog.register("more", list)
@register_weighting("another")
def another(positives, verdict): return positives.ious
@META_ARCH_REGISTRY.register()
class Another(DWFCOS): pass
"""


@pytest.fixture(scope="module")
def own_modules(tmp_path_factory):
    folder = tmp_path_factory.mktemp("code")
    (folder / "own_parts").mkdir()
    for name, text in MODULES.items():
        (folder / name).write_text(text)
    import_modules([str(folder / "own_model.py")])
    return folder


@pytest.mark.parametrize(
    ("file", "old", "new", "standing"),
    [
        ("own_model.py", "+ 1", "+ 2", []),
        ("own_parts/sizes.py", "8", "9", []),
        ("own_code.py", "own_flag = 1", "own_flag = 0", []),
        ("own_parts/powers.py", "3", "4", ["baseline"]),
        ("own_model.py", "+ 1\n", f"+ 1\n{UNUSED}", ["baseline", "mine"]),
    ],
)
def test_a_run_follows_the_imported_code_that_it_uses(
    folders, own_modules, file, old, new, standing
):
    def planned(text):
        (own_modules / file).write_text(text)
        imports, arms = [str(own_modules / "own_model.py")], {"MODEL.DW.WEIGHTING": "own_code"}
        keys = ["MODEL.META_ARCHITECTURE", "OwnModel"]
        return folders(*keys, imports=imports, arms={"mine": arms}, seeds=[0])

    both = planned(MODULES[file].replace(old, new)) & planned(MODULES[file])
    assert sorted(folder.name.split("_")[1] for folder in both) == standing
