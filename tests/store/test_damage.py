"""A damaged or foreign model file is a clear error, before compiled code reads any of it."""

import io
import json
import pickle
import sys
import zipfile

import numpy as np
import pytest
from catalogue import CATALOGUE, GOLDEN
from support import run_python

import mercer
from mercer._store import arrays


def members(name):
    with zipfile.ZipFile(GOLDEN / "v1" / f"{name}.mercer") as archive:
        return {member: archive.read(member) for member in archive.namelist()}


def written(path, contents, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in contents.items():
            archive.writestr(name, content)
    return path


def npy(array):
    np.save(file := io.BytesIO(), array, allow_pickle=True)
    return file.getvalue()


def field(node, *keys):
    for key in keys:
        if isinstance(key, str):
            pairs = node["object"][2]["dict"]
            node = pairs[pairs.index(key) + 1]
        else:
            node = next(iter(node.values()))[key]
    return node


@pytest.mark.parametrize(
    ("name", "keys", "change", "message"),
    [
        ("SVC", ["function_", "centers"], lambda a: a[:-1], "inconsistent shape"),
        ("SVC", ["function_", "centers"], lambda a: a[:, :1], "n_features_in_"),
        ("SVC", ["function_", "centers"], lambda a: a * np.nan, "NaN"),
        ("SVC", ["function_", "coef", 2], lambda a: a + 99, "index out of range"),
        ("SVC", ["function_", "coef", 3], lambda a: a[::-1], "out of order"),
        ("SVC", ["classes_"], lambda a: a[:2], "inconsistent shape"),
        ("SVC", ["classes_"], lambda a: a.astype(object), "has the type object"),
        ("SVC", ["support_"], lambda a: a + 24, "index out of range"),
        ("SVC-precomputed", ["function_", "centers"], lambda a: a + 24, "out of range"),
        ("SVC-hard", ["function_", "centers", 2], lambda a: a - 1, "index out of range"),
        ("KNeighborsClassifier", ["_y"], lambda a: a + 1, "class number is out of range"),
        ("KNeighborsRegressor", ["_owner"], lambda a: a + 1, "index out of range"),
        ("NadarayaWatson", ["bandwidth_"], lambda a: a[:1], "inconsistent shape"),
        ("NadarayaWatson", ["_weights"], lambda a: -a, "positive"),
    ],
)
def test_inconsistent_arrays(name, keys, change, message, tmp_path):
    contents = members(name)
    member = f"{field(json.loads(contents['model.json'])['model'], *keys)['array']}.npy"
    contents[member] = npy(change(np.load(io.BytesIO(contents[member]))))
    with pytest.raises(ValueError, match=message):
        mercer.load(written(tmp_path / "model", contents))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 99', "version 99.*Upgrade mercer"),
        ('"format": "mercer"', '"format": "other"', "another format"),
        ('"SVC"', '"this.Zen"', "unknown class 'this.Zen'"),
        ('"_ranks"', '"predict"', "unknown field 'predict'"),
        ('"tol", 0.001', '"tol", -1', "'tol' parameter"),
        ('{"tuple"', '{"eval"', "unknown type 'eval'"),
    ],
)
def test_a_changed_document(old, new, message, tmp_path):
    contents = members("SVC")
    contents["model.json"] = contents["model.json"].decode().replace(old, new)
    with pytest.raises(ValueError, match=message):
        mercer.load(written(tmp_path / "model", contents))
    assert "this" not in sys.modules


def test_foreign_and_truncated_files(tmp_path):
    whole = (GOLDEN / "v1" / "SVC.mercer").read_bytes()
    np.savez(arrays := io.BytesIO(), a=[1])
    for content in (
        b"",
        b"a,b\n1,2\n",
        pickle.dumps(mercer.SVC()),
        arrays.getvalue(),
        whole[:-9],
        whole[99:],
    ):
        (tmp_path / "model").write_bytes(content)
        with pytest.raises(ValueError, match="not a mercer model file"):
            mercer.load(tmp_path / "model")


def test_a_flipped_byte_is_noticed_or_harmless(tmp_path):
    whole, rng = (GOLDEN / "v1" / "NuSVR.mercer").read_bytes(), np.random.default_rng(0)
    expected, noticed = json.loads((GOLDEN / "v1" / "NuSVR.json").read_text())["predict"], 0
    for place in rng.integers(0, len(whole), 300):
        (tmp_path / "model").write_bytes(
            whole[:place] + bytes([whole[place] ^ 85]) + whole[place + 1 :]
        )
        try:
            model = mercer.load(tmp_path / "model")
        except ValueError:
            noticed += 1
        else:
            np.testing.assert_allclose(model.predict(CATALOGUE["NuSVR"][1][:3]), expected)
    assert noticed > 200


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on address space")
def test_declared_sizes_are_refused_within_little_memory_and_time(tmp_path):
    def document(model):
        return f'{{"format": "mercer", "version": 1, "model": {{"object": [{model}]}}}}'

    def header(shape):
        np.lib.format.write_array_header_1_0(
            file := io.BytesIO(), {"descr": "<f8", "fortran_order": False, "shape": shape}
        )
        return {"model.json": document('{"array": 0}'), "0.npy": file.getvalue()}

    wide = '{"csr_array": [[1, 1000000000000], {"array": 0}, {"array": 1}, {"array": 2}]}'
    parts = {"0.npy": npy(np.ones(1)), "1.npy": npy(np.zeros(1, int)), "2.npy": npy(np.arange(2))}
    cases = [
        (header((10**7, 10**7)), "declares the shape"),
        (header((0, 10**15)), "past the limit"),
        ({"model.json": document(wide)} | parts, "past the limit"),
        ({"model.json": document("[" * 200 + "]" * 200)}, "nested more than"),
        ({"model.json": document("[" * 10**6)}, "nested more than"),
        ({"model.json": " " * 10**8}, "compressed"),
    ]
    for number, (contents, message) in enumerate(cases):
        written(tmp_path / str(number), contents, zipfile.ZIP_DEFLATED * (message == "compressed"))
    printed = run_python(f"""
        import os, resource, mercer
        load, pages = mercer.load, int(open("/proc/self/statm").read().split()[0])
        used = pages * os.sysconf("SC_PAGE_SIZE")
        resource.setrlimit(resource.RLIMIT_AS, (used + 80_000_000,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (int(sum(os.times()[:2])) + 5,) * 2)
        for number in range({len(cases)}):
            try:
                load({str(tmp_path)!r} + f"/{{number}}")
            except ValueError as error:
                print(error)
    """)
    for line, (_, message) in zip(printed.splitlines(), cases, strict=True):
        assert message in line


def test_arrays_are_deflated_only_up_to_the_limit(tmp_path, monkeypatch):
    expansion = mercer.KernelExpansion(mercer.kernels.Linear(), np.zeros((9000, 1)), np.ones(9000))
    mercer.save(expansion, tmp_path / "both")
    assert (tmp_path / "both").stat().st_size < 2000
    monkeypatch.setattr(arrays, "MOST_INFLATED", 100_000)
    with pytest.raises(ValueError, match="compressed arrays hold more than 100,000"):
        mercer.load(tmp_path / "both")
    mercer.save(expansion, tmp_path / "one")
    assert 72_000 < (tmp_path / "one").stat().st_size < 74_000
    assert mercer.load(tmp_path / "one").coef.sum() == 9000


@pytest.mark.parametrize(
    "name", ["TableModel-patches", "TableModel-groups-classes", "SVC", "KernelRidge"]
)
def test_an_array_of_another_shape_is_refused_or_changes_no_answer(name, tmp_path):
    with zipfile.ZipFile(path := GOLDEN / "v2" / f"{name}.mercer") as archive:
        contents = {member: archive.read(member) for member in archive.namelist()}
    model, patterns = mercer.load(path), CATALOGUE[name][1][:5]
    expected, tried, refused = model.predict(patterns), 0, 0
    for member in sorted(contents.keys() - {"model.json"}):
        array = np.load(io.BytesIO(contents[member]))
        for axis in (axis for axis, size in enumerate(array.shape) if size):
            changed, tried = {member: npy(np.delete(array, -1, axis))}, tried + 1
            try:
                loaded = mercer.load(written(tmp_path / "model", contents | changed))
            except ValueError:
                refused += 1
            else:
                np.testing.assert_array_equal(loaded.predict(patterns), expected, member)
    assert refused >= tried - 3  # The held-out errors and the typical rows may be any number.
