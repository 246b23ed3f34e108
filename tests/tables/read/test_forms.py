"""Dates, amounts, headers and workbooks as people write them: the right value, or the cause."""

import datetime
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
from support import command, run_python, shop

import mercer
from mercer._tables.encode import kinds
from mercer._tables.options import Options
from mercer._tables.read import quantities, reader
from mercer._tables.read.layout import Layout
from mercer.kernels import Gaussian, Spectrum

FRAME = shop()
FIT = "--model", "knn", "--tune-rows", 0, "-o", "m"
DAYS = pd.date_range("2017-01-13 18:30", periods=40, freq="29h")
AMOUNTS = (np.geomspace(3, 4e6, 40) * np.where(np.arange(40) % 7, 1, -1)).round(2)


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(texts, **options):
    frame = pd.DataFrame({"x": texts, "other": np.arange(len(texts)) % 2})
    column = kinds.decide(frame, Options(**options))[0]
    is_number = column.kind in quantities.QUANTITIES
    return quantities.strict_numbers(frame.x, (), column.notation) if is_number else column.kind


def from_file(name, *expected, **layout):
    return pd.concat(
        reader.batches(Path(name), Layout(**layout), list(expected)), ignore_index=True
    )


@pytest.mark.parametrize(
    "form",
    [
        *("%-m/%-d/%y %H:%M", "%d.%m.%Y %H.%M.%S", "%Y/%m/%d %I:%M %p", "%d %b %Y %H:%M"),
        *("%Y-%m-%d %H:%M:%S UTC", "%A, %B %d, %Y %H:%M", "%d-%b-%y %H:%M", "%Y-%m-%dT%H:%MZ"),
    ],
)
def test_dates(form):
    expected = [time.timestamp() / 86400 for time in DAYS]
    np.testing.assert_allclose(read(DAYS.strftime(form)), expected, rtol=1e-12)


def test_far_dates_zones_and_times():
    last = (datetime.date(2500, 12, 31) - datetime.date(1970, 1, 1)).days
    assert list(read(["1970-01-03", "2500-12-31", "1/2/1970 6:00 +0600", "1/13/1970"])) == [
        2,
        last,
        1.25,
        12,
    ]
    assert list(read(["18.00.00", "06.30.00", "23.45.00"])) == [18, 6.5, 23.75]
    assert list(read(["6:15 p.m.", "12:00 AM", "7pm"])) == [18.25, 0, 19]
    assert read(["1.2.3", "10.20.30", "4.0.11"] * 3) == "categorical"


def test_a_format_settles_dates():
    with pytest.raises(ValueError, match=r"row 1 has '01/02/1970'.*`date_format="):
        read(["01/01/1970", "01/02/1970"])
    assert list(read(["01/01/1970", "01/02/1970 12:00"], date_format="%d/%m/%Y")) == [0, 31.5]
    assert list(read([19700105, 19700201], date_format="%Y%m%d")) == [4, 31]
    with pytest.raises(ValueError, match="holds dates, but row 9 has '31/02/2024'"):
        read([f"{day}/01/2024" for day in range(11, 20)] + ["31/02/2024"])


def swapped(text):
    return text.translate(str.maketrans(".,", ",."))


@pytest.mark.parametrize(
    "write",
    [
        "${:.2f}".format,
        "{:,.2f}".format,
        "{}kg".format,
        "{} CC".format,
        "{}%".format,
        lambda x: swapped(f"{x:,.2f}"),
        lambda x: swapped(f"{x:,.2f} €"),
        lambda x: f"(${-x:,.2f})" if x < 0 else f"${x:,.2f}",
        lambda x: f"${x / 1e6}M" if x > 1e6 else f"${x / 1e3}K",
        lambda x: f"{x:,.2f}".replace(",", "\N{NARROW NO-BREAK SPACE}").replace(".", ","),
    ],
)
def test_amounts(write):
    texts = [write(x) for x in AMOUNTS.tolist()]
    np.testing.assert_allclose(read(texts), AMOUNTS)
    pd.DataFrame({"x": texts, "y": 1}).to_csv("t.csv", index=False)
    np.testing.assert_allclose(read(from_file("t.csv").x), AMOUNTS)


def test_amounts_in_doubt():
    with pytest.raises(ValueError, match="two ways"):
        read([f"{n},250 kg" for n in range(1, 30)])
    with pytest.raises(ValueError, match="numbers in 'kg', but row 29 has '3 lb'"):
        read([f"{n} kg" for n in range(29)] + ["3 lb"])
    with pytest.warns(UserWarning, match="not in one unit"):
        assert read([f"{n} {'kg' if n % 2 else 'lb'}" for n in range(30)]) == "dropped"
    assert read(["1st", "2nd", "3rd"] * 9) == read(["36 months", "60 months"] * 9) == "categorical"


def test_a_model_remembers_units_and_readings():
    frame = FRAME.assign(day=pd.date_range("2024-01-01", periods=60))
    dressed = frame.assign(
        weight=frame.weight.map("${:,}".format), day=frame.day.dt.strftime("%d/%m/%Y")
    )
    plain, model = (mercer.fit_table(table, "weight", model="knn") for table in (frame, dressed))
    for table in dressed, frame:
        np.testing.assert_allclose(model.predict(table[:5]), plain.predict(frame[:5]))
    mercer.save(plain, "m")
    dressed[:5].drop(columns="weight").to_csv("t.csv", index=False)
    assert "--date-format" in command("predict", "m", "t.csv", fails=True).err
    said = command("predict", "m", "t.csv", "--date-format", "%d/%m/%Y").out.split()[1:]
    np.testing.assert_allclose(np.array(said, float), plain.predict(frame[:5]))


def test_a_sampled_index_and_an_identifier_with_a_gap_are_dropped():
    frame = shop(600).sort_values("sold", ignore_index=True).sample(100, random_state=0)
    frame.assign(id=[None, *frame.index[1:]]).to_csv("t.csv")
    for table in from_file("t.csv"), pd.read_csv("t.csv"):
        found = [column.kind for column in kinds.decide(table, Options())]
        assert found[0] == found[-1] == "dropped"


def predictions(name, *flags):
    return command("predict", "m", name, "--proba", *flags).out


def test_no_header():
    table = FRAME[["sold", "weight", "unit price", "colour"]]
    table.to_csv("named.csv", index=False)
    table.to_csv("bare.csv", index=False, header=False)
    table.iloc[:, 1:].to_csv("new.csv", index=False, header=False)
    command("fit", "named.csv", "--target", "sold", *FIT)
    expected = predictions("named.csv")
    assert predictions("bare.csv", "--no-header") == expected
    assert "--no-header" in command("fit", "bare.csv", "--target", 1, fails=True).err
    assert "--no-header" in command("fit", "bare.csv", "--target", table.sold[0], *FIT).err
    command("fit", "bare.csv", "--target", 1, "--no-header", *FIT)
    assert predictions("new.csv", "--no-header") == expected


SHORT = FRAME.rename(columns={"unit price": "price"})
CLEAN = SHORT.to_csv(index=False, lineterminator="\n")
ARFF = "% Sales\n@RELATION shop\n@attribute 'price' real\n@attribute weight numeric\n"
ARFF += "@attribute colour string\n@attribute sold{yes,no}\n\n@DATA\n% First\n"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.txt", SHORT.to_string(index=False)),
        ("t.csv", CLEAN.rstrip() + "\0" * 99),
        ("t.arff", ARFF + CLEAN.split("\n", 1)[1].replace("red", " 'red'")),
        ("t.csv", CLEAN.replace("\n", "\n,,Response,Response\n", 1)),
        ("t.csv", CLEAN.replace("\n", "\nfloat,float,str,str\nUSD,kg,,\n", 1)),
    ],
    ids=["aligned", "padded", "arff", "survey", "types and units"],
)
def test_layouts(name, text, recwarn):
    Path(name).write_text(text)
    found = from_file(name, "sold").astype({"price": float, "weight": float})
    assert found.to_numpy().tolist() == SHORT.to_numpy().tolist()
    assert len(recwarn) == ("Response" in text) + 2 * ("float" in text)


def test_a_workbook_as_its_user_sees_it():
    book = openpyxl.Workbook()
    book.active.append(["a", "b", "c"])
    book.active.sheet_state = "hidden"
    sheet = book.create_sheet("data")
    book.active = 1
    for row in (
        ["Title"],
        ["a", "b", "c"],
        ["x", "#N/A", datetime.time(18, 30)],
        [None, 1.5, "#DIV/0!"],
    ):
        sheet.append(row)
    sheet.merge_cells("A1:C1")
    sheet.merge_cells("A3:A4")
    book.save("t.xlsx")
    assert from_file("t.xlsx", "a").to_numpy().tolist() == [["x", "", "18:30:00"], ["x", "1.5", ""]]
    sheet["B3"] = "=1+1"
    book.save("t.xlsx")
    with pytest.raises(ValueError, match="B3 has a formula but no stored value"):
        from_file("t.xlsx", "a")


def test_folders_and_archives():
    FRAME.to_parquet("parts", partition_cols=["colour"], index=False)
    FRAME.set_index("weight", drop=False).to_parquet("t.parquet")
    with zipfile.ZipFile("t.zip", "w") as archive:
        archive.mkdir("data")
        archive.writestr("data/t.csv", FRAME.to_csv(index=False))
    for name in "parts", "t.parquet", "t.zip":
        found = from_file(name)[FRAME.columns].astype(str).to_numpy().tolist()
        assert sorted(found) == sorted(FRAME.astype(str).to_numpy().tolist())
    Path("long.csv").write_text("a,b\n" + "x" * 20_000_000 + ",1\n")
    assert len(command("fit", "long.csv", "--target", "b", fails=True).err.splitlines()) == 1


def test_a_count_is_not_silently_a_class():
    with pytest.warns(UserWarning, match="`task='regression'`"):
        mercer.fit_table(FRAME.assign(sold=np.arange(60) % 9), "sold", model="knn")


@pytest.mark.parametrize("form", [lambda frame: frame.to_dict("records"), pl.from_pandas])
def test_other_kinds_of_table(form):
    expected = mercer.fit_table(FRAME, "sold", model="knn").predict_proba(FRAME)
    found = mercer.fit_table(form(FRAME), "sold", model="knn").predict_proba(form(FRAME))
    np.testing.assert_array_equal(found, expected)
    model = mercer.KernelRidge(kernel=Gaussian().on(["weight"]) + Spectrum(2).on("colour"))
    expected = model.fit(FRAME, FRAME.weight).predict(FRAME)
    np.testing.assert_allclose(model.fit(form(FRAME), FRAME.weight).predict(form(FRAME)), expected)


@pytest.mark.slow
def test_redirected_output_is_utf8_in_any_locale():
    FRAME.assign(sold=FRAME.sold.replace("yes", "sí")).to_csv("t.csv", index=False)
    code = "from mercer._cli import main; main('fit t.csv --target sold --model knn -o m'.split())"
    assert "'sí'" in run_python(code, PYTHONIOENCODING="ascii") and Path("m").exists()


def test_what_could_be_misread_is_asked_about_or_said():
    with pytest.raises(ValueError, match="several ways"):
        read(DAYS.strftime("%y-%m-%d"))
    assert np.ptp(read(DAYS.strftime("%d-%m-%y"))) == np.ptp(DAYS.normalize()).days
    with pytest.raises(ValueError, match="either century"):
        read([f"20/01/{year}" for year in range(40, 90)])
    for unit, other in ("mW", "3 MW"), ("k", "3000"):
        with pytest.raises(ValueError, match=f"row 29 has '{other}'"):
            read([f"{n} {unit}" for n in range(1, 30)] + [other])


def test_predict_leaves_out_no_row_unless_the_fit_did():
    Path("t.csv").write_text(CLEAN)
    Path("odd.csv").write_text(CLEAN.replace("\n", "\n,,mauve,\n", 1))
    command("fit", "t.csv", "--target", "sold", *FIT)
    assert len(predictions("odd.csv").splitlines()) == 62
    Path("t.csv").write_text(CLEAN.replace("\n", "\n1/s,m2,,\n", 1))
    command("fit", "t.csv", "--target", "sold", *FIT)
    assert len(predictions("t.csv").splitlines()) == 61


@pytest.mark.parametrize("flags", [(), ("--decimal", ",")])
def test_a_column_with_decimal_commas_beside_one_with_points_is_predicted(flags):
    Path("d.csv").write_text("mass,y\n" + "".join(f'"{i},5 kg",{i}.25\n' for i in range(24)))
    command(
        "fit", "d.csv", "--target", "y", "--model", "knn", "--param", "n_neighbors=1", "-o", "m"
    )
    Path("new.csv").write_text('mass,note\n"3,5 kg",a\n"20,5 kg",b\n')
    found = command("predict", "m", "new.csv", *flags).out.split()[1:]
    assert [*map(float, found)] == pytest.approx([3.25, 20.25])
