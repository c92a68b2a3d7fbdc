"""Files that are small, and would take all memory or all of the stack."""

import json

import pytest

from dw2d3d.cli import main
from dw2d3d.config import load_config
from dw2d3d.data.catalog import load_dataset
from dw2d3d.errors import UserError


def doubling(line, first="[x, x]", levels=18):
    lines = [f"a{n}: &a{n} {line.format(f'*a{n - 1}')}" for n in range(1, levels)]
    return "\n".join([f"a0: &a0 {first}", *lines])


HOSTILE = {
    "lists": (doubling("[{0}, {0}]"), "line 15, with aliases written out"),
    "merges": (doubling("{{<<: [{0}, {0}]}}", "{x: 1}"), "limit of 100,000"),
    "long text": (doubling("[{0}, {0}]", "x" * 9999, 9), "limit of 1,000,000"),
    "chain": (doubling("[{0}]", levels=999), "line 50: nested deeper"),
    "loop": ("a: &a [*a]", "nested deeper"),
    "brackets": ("a: " + "[" * 9999 + "]" * 9999, "limit of 50 levels"),
    "indents": ("".join(" " * n + "a:\n" for n in range(999)), "limit of 50 levels"),
    "size": ("#" * 1_000_001, "limit of 1,000,000"),
    "digits": ("a: !!int x", "invalid literal"),
}


@pytest.mark.parametrize("kind", HOSTILE)
def test_configs_and_studies_past_a_limit_are_refused(tmp_path, kind):
    text, message = HOSTILE[kind]
    (path := tmp_path / "x.yaml").write_text(text)
    with pytest.raises(UserError, match=rf"x\.yaml.*{message}"):
        load_config(path)
    with pytest.raises(SystemExit, match=rf"x\.yaml.*{message}"):
        main(["compare", str(path), "--output", str(tmp_path / "out")])


@pytest.mark.parametrize("kind", ["lists", "brackets"])
def test_an_override_has_the_same_limits(kind):
    with pytest.raises(UserError, match=HOSTILE[kind][1]):
        load_config("fcos", ["MODEL.DW.IOU_THRESHOLD", HOSTILE[kind][0]])


def test_a_python_literal_has_the_same_depth():
    with pytest.raises(UserError, match="limit of 50 levels"):
        load_config("fcos", ["TEST.EXPECTED_RESULTS", "(" * 99 + "1" + ",)" * 99])


@pytest.mark.parametrize(("files", "width"), [(8, 2), (120, 1)])
def test_bases_cannot_multiply(tmp_path, files, width):
    for n in range(files):
        (tmp_path / f"{n}.yaml").write_text(f"_BASE_: {[f'{n + 1}.yaml'] * width}")
    (tmp_path / f"{files}.yaml").write_text("SEED: 1")
    with pytest.raises(UserError, match=r"0\.yaml: 101 _BASE_ files"):
        load_config(tmp_path / "0.yaml")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_ordinary_aliases_and_tabs_are_read(tmp_path, encoding):
    text = "MODEL:\r\n  FCOS: &head {NUM_CONVS: 3}\r\n  RETINANET: {<<: *head}\r\nSEED:\t7\r\n"
    (tmp_path / "x.yaml").write_bytes(text.encode(encoding))
    cfg = load_config(tmp_path / "x.yaml")
    assert (cfg.MODEL.RETINANET.NUM_CONVS, cfg.SEED) == (3, 7)


def test_a_tab_that_indents_is_shown(tmp_path):
    (tmp_path / "x.yaml").write_text("MODEL:\n\tDEVICE: cpu")
    with pytest.raises(UserError, match=r"line 2: .*'\\tDEVICE: cpu'"):
        load_config(tmp_path / "x.yaml")


def test_a_number_is_never_in_base_60(tmp_path):
    (tmp_path / "x.yaml").write_text("OUTPUT_DIR: 12:30")
    assert load_config(tmp_path / "x.yaml").OUTPUT_DIR == "12:30"


def test_json_is_as_deep_as_its_brackets_outside_strings(tmp_path):
    path, decoys = tmp_path / "x.json", json.dumps(["\\", '"' + "[" * 99, "]" * 99])[1:-1]
    for depth, message in [(49, "needs 'images'"), (50, "limit of 50"), (99_999, "limit of 50")]:
        path.write_text(f"[{decoys}, {'[' * depth}{']' * depth}]")
        with pytest.raises(UserError, match=message):
            load_dataset(f"coco:{path}")
