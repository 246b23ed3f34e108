from importlib import metadata

import pytest
from catalogue import GOLDEN
from support import command

import mercer


@pytest.mark.parametrize(
    "path", sorted(GOLDEN.glob("v*/*.mercer")), ids=lambda p: f"{p.parent.name}-{p.stem}"
)
def test_every_kind_of_file_is_described(path):
    said = command("info", path).out
    assert f"version {path.parent.name[1:]}," in said
    assert ("it contains" in said) == (path.stem not in ("kernels", "RandomFourierFeatures"))


def test_columns_score_and_certificate():
    model = mercer.load(path := GOLDEN / "v1" / "TableModel.mercer")
    said = command("info", path).out
    assert "id (dropped), u (numeric), colour (categorical)" in said
    assert f"accuracy {model.summary_['score']['value']:.4g}" in said
    assert f"duality gap {model.summary_['certificate']['duality_gap']:.2g}" in said


def test_names_stay_text_and_an_unfitted_model_holds_no_rows(tmp_path):
    mercer.save(mercer.SVC().fit([[0], [1]], ["\x1b[2J", "b"]), tmp_path / "fitted")
    assert "\x1b" not in command("info", tmp_path / "fitted").out
    mercer.save(mercer.SVC(C=3), tmp_path / "blank")
    said = command("info", tmp_path / "blank").out
    assert "SVC(C=3)" in said
    assert "it contains" not in said


def test_another_file_is_refused():
    assert "not a mercer model file" in command("info", __file__, fails=True).err


def test_the_version_is_the_installed_one():
    assert command("--version").out.split() == ["mercer", mercer.__version__]
    assert mercer.__version__ == metadata.version("mercer")
