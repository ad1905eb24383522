import bz2
import gzip
import lzma
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from truetune.core.errors import DataError, InputError
from truetune.io.tables import (
    NO_TIME,
    Spelling,
    files,
    find_files,
    from_frame,
    holds_dates,
    read_flags,
    read_numbers,
    read_table,
    read_times,
    read_values,
    snake_case,
    spelled_alike,
)

CLEAN = "Day,Team,Odds\n2024-01-30,Ajax,1.5\n2024-01-31,Roma,2.25\n2024-02-01,Lyon,10\n"


@pytest.fixture
def table(tmp_path):
    def read(text, **spelling):
        path = tmp_path / "table.csv"
        path.write_bytes(text.encode())
        return read_table(path, Spelling(**spelling), known={"day", "odds"})

    return read


def column_of(table, cells, **spelling):
    read = table("Name;Value\n" + "".join(f"x;{cell}\n" for cell in cells), **spelling)
    return read, read.column("Value")


def times_of(table, cells, **spelling):
    stamps = read_times(*column_of(table, cells, **spelling))
    return [stamps.isoformat(row) for row in range(len(cells))]


SAVED = {
    "clean": (CLEAN, [2, 3, 4]),
    "windows": ("\ufeff" + CLEAN.replace("\n", "\r\n"), [2, 3, 4]),
    "old mac": (CLEAN.replace("\n", "\r"), [2, 3, 4]),
    "tabs": (CLEAN.replace(",", "\t"), [2, 3, 4]),
    "decimal commas": (CLEAN.replace(",", ";").replace(".", ","), [2, 3, 4]),
    "spaces and quotes": (CLEAN.replace(",", ", ").replace("Ajax", '"Ajax"'), [2, 3, 4]),
    "trailing separator": (CLEAN.replace("\n", ",\n"), [2, 3, 4]),
    "title": ("Results, so far\nExported,2024-02-02\n\n" + CLEAN, [5, 6, 7]),
    "units": (CLEAN.replace("Odds\n", "Odds\nUTC,name,decimal\n"), [3, 4, 5]),
    "empty rows": (CLEAN.replace("1.5\n", "1.5\n\n,,\n"), [2, 5, 6]),
    "line of spaces": (CLEAN.replace("1.5\n", "1.5\n  \n"), [2, 4, 5]),
    "header again": (CLEAN.replace("1.5\n", "1.5\nDay,Team,Odds\n"), [2, 4, 5]),
    "half written": (CLEAN + "2024-02-02,Aj", [2, 3, 4]),
    "no final line end": (CLEAN.strip(), [2, 3, 4]),
    "totals": (CLEAN + "Total,,13.75\nSource: the league\n", [2, 3, 4]),
}


@pytest.mark.parametrize(("text", "lines"), SAVED.values(), ids=SAVED)
def test_a_table_reads_the_same_however_it_was_saved(table, text, lines):
    read = table(text)
    assert [column.name for column in read.columns] == ["Day", "Team", "Odds"]
    assert read.column("team").text().tolist() == ["Ajax", "Roma", "Lyon"]
    assert read_numbers(read, read.column("ODDS")).tolist() == [1.5, 2.25, 10]
    assert read_times(read, read.column("Day")).isoformat(2) == "2024-02-01"
    assert read.lines.tolist() == lines


def test_lines_are_counted_across_a_cell_of_two_lines(table):
    assert table(CLEAN.replace("Ajax", '"Ajax\nAmsterdam"')).lines.tolist() == [2, 4, 5]


def test_a_faulty_first_row_is_not_taken_for_a_header(table):
    read = table(CLEAN.replace("2024-01-30", "soon"))
    with pytest.raises(DataError, match=r"line 2, column 'Day': 'soon' is not a date"):
        read_times(read, read.column("Day"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("Day,Odds\n", "no rows of data"),
        (CLEAN.replace("2.25", "1,002.25"), "line 3 has more cells than the header"),
        ("Day,Odds\n2024-01-30,4,700.5\n2024-01-31,4,701.5\n", "line 2 has more cells than the header"),
        (CLEAN.replace("Roma", '"Roma'), "line 3: a quote is never closed"),
    ],
)
def test_a_broken_table_is_refused_with_its_place(table, text, message):
    with pytest.raises(DataError, match=message):
        table(text)


def test_a_misspelt_column_gets_its_nearest_match(table):
    with pytest.raises(DataError, match="did you mean 'Odds'"):
        table(CLEAN).column("Ods")


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1,234.5", "$12", "-$3.25", "(4.5)", "1e-3", "+2"], [1234.5, 12, -3.25, -4.5, 0.001, 2]),
        (["1.234,5", "1\u00a0234,50 €", "1.234", "\u22120,5"], [1234.5, 1234.5, 1234, -0.5]),
        (["57,77,575", "170.49K", "1.5M", "-1.35%", "1'000.5"], [5777575, 170490, 1.5e6, -0.0135, 1000.5]),
        (["1.5", "n/a", "", ".", "NULL", "-"], [1.5, *[np.nan] * 5]),
        (["145.123", "3043"], [145.123, 3043]),
    ],
)
def test_number_spellings(table, cells, numbers):
    np.testing.assert_array_equal(read_numbers(*column_of(table, cells)), numbers)


@pytest.mark.parametrize("cell", ["1.234", "1,234"])
def test_an_ambiguous_number_asks_for_the_decimal_mark(table, cell):
    with pytest.raises(DataError, match=r"line 3.*set decimal"):
        read_numbers(*column_of(table, ["7", cell]))
    assert read_numbers(*column_of(table, [cell], decimal=cell[1])) == [1.234]
    assert read_numbers(*column_of(table, [cell], decimal="." if cell[1] == "," else ",")) == [1234]


@pytest.mark.parametrize("cell", ["about 3", "#DIV/0!", "inf", "1,5", "1.2.3", "12 34"])
def test_a_cell_that_is_no_number_is_named(table, cell):
    read, column = column_of(table, ["1.5", "2.5", cell, "3.5"])
    with pytest.raises(DataError, match="line 4, column 'Value'"):
        read_numbers(read, column)
    assert read_values(read, column)[2] == cell


def test_flags(table):
    read = table("Day,In\n" + "".join(f"2024-01-30,{cell}\n" for cell in ["1", "No", "TRUE", "", "maybe"]))
    some = read.take(slice(4))
    assert read_flags(some, some.column("In")).tolist() == [True, False, True, False]
    with pytest.raises(DataError, match=r"line 6.*neither true nor false"):
        read_flags(read, read.column("In"))


@pytest.mark.parametrize(
    ("cell", "iso"),
    [
        *((cell, "2024-01-31") for cell in ("31/01/2024", "1/31/2024", "31.01.24", "2024/01/31", "20240131")),
        *((cell, "2024-01-31") for cell in ("31-Jan-2024", "Wed, January 31st, 2024", "45322")),
        ("1/31/62", "1962-01-31"),
        ("2024-01", "2024-01-01"),
        ("1/31/2024 12:05 AM", "2024-01-31T00:05:00"),
        ("1/31/2024 4:05:06 pm", "2024-01-31T16:05:06"),
        ("202401311605", "2024-01-31T16:05:00"),
        ("20240131 160500", "2024-01-31T16:05:00"),
        ("45322.75", "2024-01-31T18:00:00"),
        ("2024-01-31T16:05:06.25Z", "2024-01-31T16:05:06.250000+00:00"),
        ("2024-01-31 00:00:00+02:00", "2024-01-31T00:00:00+02:00"),
        ("31.01.2024 16:05:00.000 GMT-0500", "2024-01-31T16:05:00-05:00"),
        *(("1706717100" + "0" * zeros, "2024-01-31T16:05:00+00:00") for zeros in (0, 3, 6, 9)),
    ],
)
def test_time_spellings(table, cell, iso):
    assert times_of(table, [cell, cell]) == [iso, iso]


def test_epochs_may_change_unit_midway(table):
    assert times_of(table, ["1735689540000", "1735689600000000"])[1] == "2025-01-01T00:00:00+00:00"


def test_a_date_and_a_clock_in_two_columns(table):
    read = table("Day,Time,Odds\n20240131,93000,1.5\n20240131,160500,1.5\n")
    stamps = read_times(read, read.column("Day"), read.column("Time"))
    assert [stamps.isoformat(0), stamps.isoformat(1)] == ["2024-01-31T09:30:00", "2024-01-31T16:05:00"]


def test_day_and_month_are_told_apart_only_by_evidence(table):
    unclear = ["01/01/2024", "02/01/2024", "03/01/2024"]
    with pytest.raises(DataError, match=r'line 3.*date_format = "%d/%m/%Y" or "%m/%d/%Y"'):
        times_of(table, unclear)
    assert times_of(table, unclear, date_format="%m/%d/%Y")[1] == "2024-02-01"
    assert times_of(table, [*unclear, "13/01/2024"])[1] == "2024-01-02"
    months = pd.date_range("2022-01-01", periods=15, freq="MS")
    for form in ("%d/%m/%Y", "%m/%d/%Y"):
        assert times_of(table, months.strftime(form))[1] == "2022-02-01"


@pytest.mark.parametrize("form", ["%y-%m-%d", "%d-%m-%y"])
def test_two_digit_years_are_found_at_either_end(table, form):
    assert times_of(table, pd.date_range("2024-03-10", periods=9).strftime(form))[0] == "2024-03-10"


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["2024-01-30", "2024-02-30"], "line 3.*not a date"),
        (["30/01/2024", "01/31/2024"], "line 3.*not a date like those above"),
        (["2024-01-30 10:00", "2024-01-30 25:00"], "line 3.*no such time"),
        (["2024-01-30 10:00:00", "2024-01-30 11:00:00+01:00"], "line 3.*has a time zone"),
        (["2024-01-30 10:00:00Z", "2024-01-30 11:00:00"], "line 3.*has no time zone"),
        (["2024-01-30 10:00 IST", "2024-01-30 11:00 IST"], "line 2.*unknown time zone"),
        (["1", "2"], "line 2.*not a date or an epoch"),
    ],
)
def test_a_faulty_time_is_named(table, cells, message):
    with pytest.raises(DataError, match=message):
        times_of(table, cells)


def test_a_time_zone_places_local_times(table):
    zone = {"timezone": "America/New_York"}
    assert times_of(table, ["2024-07-01 09:30"], **zone) == ["2024-07-01T09:30:00-04:00"]
    with pytest.raises(DataError, match=r"line 3.*twice or never"):
        times_of(table, ["2024-11-03 00:30", "2024-11-03 01:30"], **zone)
    with pytest.raises(InputError, match="did you mean 'America/New_York'"):
        Spelling.parse({"timezone": "America/NewYork"})


def test_frames_keep_their_types_and_their_index():
    index = pd.DatetimeIndex(["2024-07-01", None], name="Day").tz_localize("Europe/Berlin")
    frame = pd.DataFrame({"a": pd.array([1, None]), "b": pd.Categorical([" x", None])}, index=index)
    read = from_frame(frame, "the frame", Spelling())
    stamps = read_times(read, read.column("Day"))
    assert (stamps.isoformat(0), stamps.utc[1]) == ("2024-07-01T00:00:00+02:00", NO_TIME)
    np.testing.assert_array_equal(read_values(read, read.column("a")), [1, np.nan])
    assert read_values(read, read.column("b")).tolist() == ["x", ""]
    assert read.place(1) == "the frame row 2"


def test_compressed_and_parquet_files(tmp_path):
    data = CLEAN.encode()
    for ending, pack in {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress}.items():
        (tmp_path / f"a.csv.{ending}").write_bytes(pack(data))
    (tmp_path / "a.csv.zst").write_bytes(pa.compress(data, "zstd", asbytes=True))
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.csv", data)
    pd.DataFrame({"Odds": [1.5, 2.25, 10]}).to_parquet(tmp_path / "a.parquet")
    tables = files.read_tables(find_files(tmp_path), Spelling())
    assert [read_numbers(t, t.column("Odds")).tolist() for t in tables] == [[1.5, 2.25, 10]] * 6


def test_folders_and_globs_give_only_tables(tmp_path):
    for name in ("b.CSV", "sub/a.csv.gz", "notes.md", "README.txt", ".hidden.csv", "data.json.gz"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert [path.name for path in find_files(tmp_path)] == ["b.CSV", "a.csv.gz"]
    assert [path.name for path in find_files(tmp_path / "**" / "a.*")] == ["a.csv.gz"]
    with pytest.raises(DataError, match=r"did you mean 'b\.CSV'"):
        find_files(tmp_path / "bb.csv")


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.csv", CLEAN.encode("utf-16"), "set encoding"),
        ("a.csv.gz", gzip.compress(CLEAN.encode(), mtime=0)[:-9], "cannot be read"),
        ("a.parquet", b"not parquet", "cannot be read"),
        ("a.pkl", b"", "save it as CSV or Parquet"),
        ("a.xlsx", b"junk", "cannot be read as a workbook"),
        ("a.json", b"{}", "list of rows"),
        ("a.json", b"[[1,", "not JSON"),
        ("a.feather", b"junk", "cannot be read"),
    ],
    ids=["encoding", "cut short", "not parquet", "pickle", "workbook", "no rows", "half json", "feather"],
)
def test_an_unreadable_file_is_a_data_error(tmp_path, name, data, message):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(DataError, match=message):
        read_table(tmp_path / name, Spelling())


def test_the_encoding_can_be_named(tmp_path):
    (tmp_path / "a.csv").write_text(CLEAN, encoding="utf-16")
    assert len(read_table(tmp_path / "a.csv", Spelling(encoding="utf-16"))) == 3


def test_the_size_limit_holds_after_unpacking(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 1000)
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(CLEAN.encode() * 100))
    with pytest.raises(DataError, match="limit of 1,000 bytes once unpacked"):
        read_table(tmp_path / "a.csv.gz", Spelling())


def test_snake_case():
    names = ["Volume MA", "tradeCount", "Change %", "<SPREAD>"]
    assert [snake_case(name) for name in names] == ["volume_ma", "trade_count", "change_pct", "spread"]


def test_real_market_tables_agree_with_pandas(shared_data):
    for path in sorted((shared_data / "markets").glob("*/*.csv.gz"))[::9]:
        read = read_table(
            path, Spelling(encoding="latin-1" if path.name.startswith("E0_04") else "utf-8-sig")
        )
        frame = pd.read_csv(path, usecols=range(6), encoding_errors="replace").dropna(how="all")
        assert len(read) == len(frame), path.name
        for column, (name, series) in zip(read.columns, frame.items(), strict=False):
            assert column.name == name
            if series.dtype.kind in "fi":
                np.testing.assert_allclose(read_numbers(read, column), series)
            elif holds_dates(column):
                assert (read_times(read, column).utc != NO_TIME).sum() == series.count()


@pytest.mark.parametrize("note", ["plain", '"a, b"', '"two\nlines"', " padded ", '5" wide', ""])
def test_a_file_reads_the_same_in_blocks_of_any_size(note, monkeypatch):
    rows = [f"2020-01-{day:02},{day}.5,{note if day % 4 == 0 else 'x'}" for day in range(1, 29)]
    Path("notes.csv").write_text("\r\n".join(["Title", "", "date,close,note", *rows, " ", ""]), newline="")

    def read():
        table = read_table(Path("notes.csv"), Spelling())
        return table.lines.tolist(), [column.cells.to_pylist() for column in table.columns]

    whole = read()
    assert whole[0][0] == 4 and whole[1][2][3] == (note.strip('" ') or None)
    for size in (9, 10, 40, 75):
        monkeypatch.setattr("truetune.io.tables.delimited._BLOCK_CHARACTERS", size)
        assert read() == whole


def test_a_loss_as_accountants_and_word_processors_write_it(table):
    cells = ["$(1,200.50)", "$ -", "ND", "($3.00)", "\u20134.5", "6.25-"]
    np.testing.assert_array_equal(
        read_numbers(*column_of(table, cells)), [-1200.5, 0, np.nan, -3, -4.5, -6.25]
    )


def test_a_pasted_name_takes_its_first_spelling_and_an_id_keeps_its_case():
    names = ["Nott'm Forest", "NOTT\u2019M\u00a0 FOREST", "SPY", "SPY.", "aB3", "Ab3"]
    assert spelled_alike(np.array(names, object)).tolist() == [names[0], names[0], "SPY", "SPY", "aB3", "Ab3"]
