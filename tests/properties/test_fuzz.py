"""Whatever a reader is given, it ends in a result or a clear error, within little memory."""

import contextlib
import gzip
import io
import json
import lzma
import os
import re
import traceback
import tracemalloc
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pytest
from catalogue import CATALOGUE, GOLDEN, answers
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import dump_svmlight_file
from support import blobs, command

import mercer
from mercer._cli import app
from mercer.libsvm import _data, read_data, read_model

pytestmark = pytest.mark.slow

EXAMPLES = int(os.environ.get("MERCER_FUZZ", 16))
# The widest rows that the formats allow take a few weight vectors of 270 MB.
MEGABYTES = 900


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@contextlib.contextmanager
def a_result_or_a_clear_error():
    tracemalloc.start()
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (ValueError, MemoryError) as error:
        # One that NumPy or Python raises on the way names no cause that a user would know.
        last = traceback.extract_tb(error.__traceback__)[-1]
        is_ours = {"mercer", "sklearn"} & set(Path(last.filename).parts)
        assert is_ours and last.line.startswith("raise"), f"{error!r} at {last}"
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 1e6 * MEGABYTES


def run(*words):
    """Run a command without the handler that would make any `ValueError` look like a message."""
    with contextlib.redirect_stdout(io.StringIO()):
        app([str(word) for word in words], standalone_mode=False)


WORDS = st.one_of(
    st.sampled_from(
        ["", "\n", "\r", " ", ":", ",", "#", "\0", "\x0c", "\u2028", "é", "SV", "x", "y", "qid:1"]
    ),
    st.sampled_from(
        [
            "0",
            "1",
            "2",
            "-1",
            "2.5",
            "1e308",
            "-1e308",
            "1e-320",
            "1e999",
            "nan",
            "inf",
            "1_0",
            "0x1",
        ]
    ),
    st.sampled_from([2**25, 2**25 + 1, 2**31 - 1, 2**31, 2**63, "9" * 5000]).map(str),
    st.sampled_from(
        ["nr_class 1", "total_sv 0", "probA 1", "rho", "precomputed", "linear", "one_class"]
    ),
    st.text(max_size=4),
)


@st.composite
def edited(draw, text):
    """The bytes of a sound file with a few words changed, dropped or added, or of none at all."""
    if not draw(st.integers(0, 19)):
        return draw(st.binary(max_size=60) | st.lists(WORDS).map(" ".join).map(str.encode))
    words = re.split(r"([\s:])", text)
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, min(len(words), 60)) | st.integers(0, len(words)))
        words[at : at + draw(st.sampled_from([0, 1, 1, 1, 4, 10**6]))] = [draw(WORDS)]
    return "".join(words).encode()


def sound_data(kernel=2):
    X, y = blobs(0, 18, 2, classes=3)
    X = np.c_[np.arange(1, 19), X @ X.T] if kernel == 4 else X
    dump_svmlight_file(X.round(2), y, "sound", zero_based=kernel == 4)
    return Path("sound").read_text()


@pytest.mark.parametrize("kernel", [0, 2, 4])
@settings(max_examples=EXAMPLES)
@given(st.data())
def test_data_files(kernel, data):
    content, suffix = (
        data.draw(edited(sound_data(kernel))),
        data.draw(st.sampled_from(["", "", ".gz"])),
    )
    Path(name := f"data{suffix}").write_bytes(gzip.compress(content) if suffix else content)
    with a_result_or_a_clear_error():
        X, y = read_data(name)
        assert X.shape[0] == len(y) and np.isfinite(X.data).all() and np.isfinite(y).all()
    with a_result_or_a_clear_error():
        run("svm-scale", "-y", 0, 1, "-s", "range", name)
    with a_result_or_a_clear_error():
        run("svm-train", "-t", kernel, "-s", data.draw(st.integers(0, 4)), name, "model")


@pytest.mark.parametrize(("kind", "kernel"), [(0, 0), (0, 4), (1, 1), (2, 2), (3, 3), (4, 0)])
@settings(max_examples=EXAMPLES)
@given(st.data())
def test_libsvm_models(kind, kernel, data):
    if not Path("sound.model").exists():
        sound_data(kernel)
        command("svm-train", "-s", kind, "-t", kernel, "-b", 1, "sound")
    Path("model").write_bytes(data.draw(edited(Path("sound.model").read_text())))
    with a_result_or_a_clear_error():
        run("svm-predict", "-b", data.draw(st.integers(0, 1)), "sound", "model", "out")
    with a_result_or_a_clear_error():
        mercer.save(read_model("model"), "converted")
    if Path("converted").exists():
        mercer.load("converted")
        Path("converted").unlink()


@settings(max_examples=3 * EXAMPLES)
@given(st.data())
def test_range_files(data):
    if not Path("sound.range").exists():
        sound_data()
        command("svm-scale", "-y", 0, 1, "-s", "sound.range", "sound")
    Path("range").write_bytes(data.draw(edited(Path("sound.range").read_text())))
    with a_result_or_a_clear_error():
        run("svm-scale", "-r", "range", "sound")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"1 " + b" " * 2000, "line 1: it is past the limit"),
        (b"\n" * 10**6, "expands past the limit"),
    ],
    ids=["one line", "many"],
)
def test_text_past_a_limit_is_refused(content, message, monkeypatch):
    monkeypatch.setattr(_data, "LONGEST_LINE", 1000)
    sound_data()
    Path("bomb.xz").write_bytes(lzma.compress(content))
    assert message in command("svm-train", "bomb.xz", fails=True).err
    assert message in command("svm-scale", "-r", "bomb.xz", "sound", fails=True).err
    Path("bomb.xz").write_bytes(
        lzma.compress(
            b"svm_type one_class\nkernel_type linear\nnr_class 2\ntotal_sv 1\nrho 0\nSV\n" + content
        )
    )
    with pytest.raises(ValueError, match=message.replace("1", "7")):
        read_model("bomb.xz")


def places(node):
    for key, value in node.items() if isinstance(node, dict) else enumerate(node):
        yield node, key
        if isinstance(value, dict | list):
            yield from places(value)


VALUES = st.sampled_from(
    [None, True, -1, 0, 2, 10**6, 10**30, 1e300, "x", "loo", [], {}, {"array": 0}]
)
CHANGES = st.sampled_from(
    [
        lambda a: a[:-1],
        lambda a: a[:0],
        lambda a: a[..., :1],
        lambda a: a[None],
        lambda a: a[::-1],
        lambda a: a.T,
        lambda a: a.astype(str),
        lambda a: np.zeros_like(a),
        lambda a: np.full(a.shape, 10**7),
        lambda a: np.full(a.shape, -1, np.int8),
        lambda a: np.full(a.shape, 1e308),
        lambda a: np.full(a.shape, np.nan),
    ]
)


def written(contents):
    with zipfile.ZipFile("model", "w") as archive:
        for name, content in contents.items():
            archive.writestr(name, content)
    return "model"


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


@pytest.mark.parametrize("name", CATALOGUE)
@settings(max_examples=EXAMPLES // 2)
@given(st.data())
def test_model_files(name, data):
    """Whatever loads is then used, so a check that is missing would corrupt memory here."""
    path = data.draw(st.sampled_from(sorted(GOLDEN.glob(f"v*/{name}.mercer"))))
    with zipfile.ZipFile(path) as archive:
        contents = {member: archive.read(member) for member in archive.namelist()}
    member = data.draw(st.just("model.json") | st.sampled_from(list(contents)))
    if member == "model.json":
        found = list(places(document := json.loads(contents[member])))
        (node, key), (donor, part) = (
            found[data.draw(st.integers(0, len(found) - 1))] for _ in "ab"
        )
        node[key] = data.draw(VALUES | st.just(json.loads(json.dumps(donor[part]))))
        contents[member] = json.dumps(document)
    else:
        contents[member] = npy(data.draw(CHANGES)(np.load(io.BytesIO(contents[member]))))
    with a_result_or_a_clear_error():
        answers(mercer.load(written(contents)), CATALOGUE[name][1])


@settings(max_examples=3 * EXAMPLES)
@given(st.data())
def test_the_bytes_of_a_model_file(data):
    content = bytearray((GOLDEN / "v1" / "NuSVR.mercer").read_bytes())
    at = len(content) - data.draw(st.integers(1, 900) | st.integers(1, len(content)))
    content[at : at + data.draw(st.integers(0, 8))] = data.draw(st.binary(max_size=8))
    Path("model").write_bytes(content)
    expected = json.loads((GOLDEN / "v1" / "NuSVR.json").read_text())["predict"]
    with a_result_or_a_clear_error():
        assert mercer.load("model").predict(CATALOGUE["NuSVR"][1][:3]) == pytest.approx(expected)


@pytest.mark.parametrize(
    "item",
    [
        {"strings": [[1], {"array": 0}, {"array": 1}]},
        {"frame": [["a"], {"array": 0}]},
        {"array": 0},
    ],
)
def test_a_small_file_cannot_repeat_itself_into_a_large_one(item):
    document = {"format": "mercer", "version": 1, "model": {"object": [[item] * 10_000]}}
    arrays = {"0.npy": npy(np.full(10**6, 65, np.uint8)), "1.npy": npy(np.array([10**6]))}
    with pytest.raises(ValueError, match="past the limit"):
        mercer.load(written({"model.json": json.dumps(document)} | arrays))
