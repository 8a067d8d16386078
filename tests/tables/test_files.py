"""Files as people save them give what the clean file gives, and a bad one is refused with its place."""

import gzip
import io
import json
import pickle
import re
from datetime import date, datetime

import openpyxl
import pandas as pd
import polars as pl
import pytest

from driftband.tables.results import write_results
from driftband.tables.table import TableError
from tests.tables.support import content, read

CLEAN = """\
id,time,prediction,outcome,label_shop
007,2026-01-04T09:00:00Z,1234.5,-2.25,Café €
7,2026-01-13T21:30:00Z,0.1,3,NA
008,2026-02-01T00:00:00Z,-7,,Zoë
"""
EXPECTED = (
    [
        {"id": "007", "time": "2026-01-04T09:00:00Z", "prediction": 1234.5, "labels": {"shop": "Café €"}},
        {"id": "7", "time": "2026-01-13T21:30:00Z", "prediction": 0.1, "labels": {"shop": "NA"}},
        {"id": "008", "time": "2026-02-01T00:00:00Z", "prediction": -7.0, "labels": {"shop": "Zoë"}},
    ],
    [-2.25, 3.0, None],
    [0, ~0, 1, ~1, 2],
)
HEADER, BODY = CLEAN.split("\n", 1)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
QUOTED = re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN)

FORMS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("1234", "1.234"),
    "thousands spaces": EUROPEAN.replace("1234", "1\u202f234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "typographic minus": CLEAN.replace(",-", ",\u2212"),
    "accountants' minus": CLEAN.replace("-2.25", "(2.25)").replace("-7", "7-"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 big-endian": f"\ufeff{CLEAN}".encode("utf-16-be"),
    "Windows-1252": EUROPEAN.encode("cp1252"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.strip(),
    "quoted": QUOTED,
    "spaces after commas": QUOTED.replace(",", ", "),
    "spaces around cells": CLEAN.replace(",", " , "),
    "upper-case header": f"{HEADER.upper()}\n{BODY}",
    "header in words": f" ID ,Time,Prediction ,Outcome,Label Shop\n{BODY}",
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n  \n,,,,\n"),
    "empty rows with quotes": QUOTED.replace("\n", "\n\n,,,,\n"),
    "title": f'\U0001f4c8 "Forecasts", by shop; 2026\nExported,today\n\n{CLEAN}',
    "title that lists the fields": f"Columns:,id,time,prediction,outcome,label_shop\n{CLEAN}",
    "title that is a field": f"Prediction\n{EUROPEAN}",
    "comments": "# Made by us, today\n" + CLEAN.replace("\n7,", "\n# A new week, at last\n7,"),
    "closing remark": f"{CLEAN}\nSource: us, them, and, many, more, besides\n* Provisional\nMade on May 3, 2026\n",
    "row count": f"{CLEAN}(3 rows)\n",
    "Markdown fence": f"```csv\n{CLEAN}```\n",
    "units": f"{HEADER}\n,UTC,m3/s,m3/s,\n{BODY}",
    "totals": f"{CLEAN}Total,,1227.6,0.75,\n",
    "spaces": QUOTED.replace(",,", ",NA,").replace(",", "   "),
    "numpy's header": "# " + CLEAN.replace(",,", ",NA,").replace("Café €", '"Café €"').replace(",", " "),
    "separator line": f"sep=;\n{EUROPEAN}",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": HEADER + "\n" + BODY.replace("\n", ",\n"),
    **{f"pending as {blank}": CLEAN.replace("-7,,", f"-7,{blank},") for blank in ("NA", "NaN", "nan", "#N/A", "NULL")},
}


@pytest.mark.parametrize("form", FORMS)
def test_a_form_of_text_gives_the_clean_result(save, form):
    assert content(read(save(FORMS[form]))) == EXPECTED


@pytest.mark.parametrize("name", ["rows.csv.gz", "ROWS.TSV.GZ"])
def test_gzip(save, name):
    assert content(read(save(gzip.compress(CLEAN.encode()), name))) == EXPECTED


def test_parquet(tmp_path):
    frame = pl.read_csv(io.StringIO(CLEAN), try_parse_dates=True, schema_overrides={"id": pl.String})
    frame.with_columns(pl.col("label_shop").cast(pl.Categorical)).write_parquet(tmp_path / "rows.parquet")
    assert content(read(tmp_path / "rows.parquet")) == EXPECTED


def test_json_lines_and_arrays(save):
    records = [row | {"outcome": outcome} for row, outcome in zip(EXPECTED[0], [-2.25, 3, float("nan")], strict=True)]
    records[1]["id"] = 7
    assert content(read(save("\n\n".join(map(json.dumps, records)), "rows.jsonl"))) == EXPECTED
    assert content(read(save(json.dumps(records, indent=1), "rows.json"))) == EXPECTED


def test_a_long_integer_id_keeps_its_digits(save):
    lines = [json.dumps({"id": id, "prediction": 1}) for id in (2**53 + 1, 2**70)]
    assert read(save("\n".join(lines), "rows.jsonl")).predictions.id.tolist() == [str(2**53 + 1), str(2**70)]


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_excel(tmp_path):
    rows = [
        ["Forecasts"],
        [],
        [None, "ID", "Time", "Prediction", "Outcome", "label_shop"],
        [None, "007", datetime.fromisoformat("2026-01-04T09:00"), 1234.5, -2.25, "Café €"],
        [],
        [None, 7, datetime.fromisoformat("2026-01-13T21:30"), 0.1, 3, "NA"],
        [None, "008", datetime.fromisoformat("2026-02-01T00:00"), -7, "#N/A", "Zoë"],
    ]
    history = read(workbook(tmp_path / "rows.xlsx", data=rows))
    assert content(history) == EXPECTED
    assert "Of 2 sheets only 'data' was read; --sheet picks another." in history.notes


def test_excel_keeps_digits_and_dates_and_names_the_row(tmp_path):
    header = ["time", "prediction", "outcome"]
    good, bad = [date(2026, 1, 4), 1, 1.234567890123e-12], [date(2026, 1, 5), 1, "#DIV/0!"]
    path = workbook(tmp_path / "rows.xlsx", a=[header, good, [date(2026, 1, 5), 1, "NA"]], b=[header, good, bad])
    history = read(path)
    assert history.outcomes[0] == 1.234567890123e-12
    assert history.columns.clocks.time[0] - history.predictions.time[0] == 86_400_000_000 - 1
    with pytest.raises(TableError, match="row 3, column 'outcome', value '#DIV/0!'"):
        read(path, sheet="b")


def test_excel_cells_that_pandas_merged_hold_for_each_of_their_rows(tmp_path):
    index = pd.MultiIndex.from_product([["a", "b"], [1, 2, 3]], names=["series", "time"])
    pd.DataFrame({"prediction": 0}, index).to_excel(tmp_path / "rows.xlsx", startrow=2)
    assert read(tmp_path / "rows.xlsx").predictions.series.tolist() == list("aaabbb")


def test_parquet_with_pandas_periods(tmp_path):
    months = pl.Series([600]).ext.to(pl.Extension("pandas.period", pl.Int64, '{"freq": "M"}'))
    pl.DataFrame({"prediction": [0], "m": months}).write_parquet(path := tmp_path / "rows.parquet")
    with pytest.raises(TableError, match=r"column 'm'.*to_timestamp"):
        read(path, columns={"time": "m"})
    write_results(tmp_path / "out.csv", read(path).columns, pl.DataFrame({"status": ["ready"]}))
    assert (tmp_path / "out.csv").read_text() == "prediction,m,status\n0,600,ready\n"


def test_windows_1252_is_said_to_be_an_assumption(save):
    assert "Windows-1252" in read(save(CLEAN.encode("cp1252"))).notes[0]
    assert not read(save(CLEAN)).notes


def test_an_error_can_pass_between_processes():
    error = pickle.loads(pickle.dumps(TableError("line 2", "is bad", row=0)))
    assert (str(error), error.row) == ("line 2: is bad", 0)


def test_a_stray_quote_merges_no_rows(save):
    history = read(save('note,prediction\n5" pipe,1\nplain,2\n6" pipe,3\n'))
    assert history.predictions.prediction.tolist() == [1, 2, 3]


def test_the_header_alone_shows_the_separator(save):
    notes = ["""</b><img src=x onerror="f('a b')">""", "a;b;c|d|e", "two\nlines of prose"]
    text = pd.DataFrame({"prediction": 1, "label_note": notes}).to_csv(index=False)
    assert read(save(text)).predictions.labels["note"].tolist() == notes


def test_a_last_row_that_starts_with_words_is_data(save):
    history = read(save("series,time,prediction\nNew York,1,5\nTotal,1,6\nSan Jose,1,7\n"))
    assert history.predictions.prediction.tolist() == [5, 6, 7]


def test_a_total_with_no_time_is_no_series(save):
    assert len(read(save("series,time,prediction\na,2026-01-04,5\nb,2026-01-04,6\nTotal,,11\n")).predictions) == 2


@pytest.mark.parametrize("name", ["Total", "Online store"])
@pytest.mark.parametrize("times", [["2026-01-04"], ["2026-01-04", "2026-01-05"], [1, 2]])
def test_a_last_series_with_a_name_among_numbered_ones_is_no_remark(save, name, times):
    rows = [f"{series},{time},5,{'6' * (time == times[0])}" for series in (101, 102, name) for time in times]
    history = read(save("\n".join(["series,time,prediction,outcome", *rows, "Source: us"])))
    assert history.predictions.series.tolist() == [row.split(",")[0] for row in rows]


@pytest.mark.parametrize(("separator", "ids"), [(",", ["order a", "order b", "re: c"]), (" ", ["ab", "cd", "ef"])])
def test_outcomes_that_are_all_words_are_no_remarks(save, tmp_path, separator, ids):
    (outcomes := tmp_path / "outcomes.txt").write_text(
        "\n".join(["id,outcome", *(f"{id},up" for id in ids)]).replace(",", separator)
    )
    predictions = save("\n".join(["id,probability_up,probability_down", *(f"{id},0.5,0.5" for id in ids)]))
    assert read(predictions, outcomes=outcomes).outcomes.tolist() == ["up"] * 3


def test_remarks_and_comments_are_mentioned(save, tmp_path):
    notes = " ".join(read(save("# station 7\nprediction outcome\n1 2\n3 4\nNo warranty.\n")).notes)
    assert "'# station 7'" in notes
    assert "closing remark 'No warranty.'" in notes
    rows = [["prediction", "outcome"], [1, 2], [3, 4], [], ["Source: us"]]
    history = read(workbook(tmp_path / "rows.xlsx", data=rows))
    assert history.outcomes.tolist() == [2, 4]
    assert "closing remark 'Source: us'" in " ".join(history.notes)


def test_cells_that_read_like_headers_are_data(save):
    history = read(save("prediction,outcome,a,b,c\n1,2,y,y,y\n3,4,label a,label b,label c\n"))
    assert history.outcomes.tolist() == [2, 4]


def test_what_is_skipped_is_said(save):
    assert read(save("Title\n\nprediction,outcome\n1,2\n\n3,4\n")).notes == (
        "The header is on line 3; what stands above it was skipped.",
        "Empty rows were skipped; there are 1.",
    )


@pytest.mark.parametrize(
    ("data", "name", "message"),
    [
        ("Title\n\nPrediction,outcome\n1,2\n\nabc,3\n", "a.csv", "line 6, column 'Prediction', value 'abc': is not a"),
        ('note,prediction\n"two\nlines",1\nx,?\n', "a.csv", "line 4, column 'prediction', value '?'"),
        ("prediction,outcome\n,2\n,3\n", "a.csv", "line 2, column 'prediction': missing"),
        ("prediction,outcome\n1,2\n1,inf\n", "a.csv", "line 3, column 'outcome', value 'inf'"),
        ("prediction,outcome\n1,2\n1,1e999\n", "a.csv", "line 3, column 'outcome', value '1e999'"),
        ("prediction,horizon\n1,2\n1,1.5\n", "a.csv", "line 3, column 'horizon', value '1.5': must be a whole"),
        ("prediction,horizon\n1,-1\n", "a.csv", "line 2, column 'horizon', value '-1'"),
        ("prediction,weight\n1,0\n", "a.csv", "line 2, column 'weight', value '0': must be above 0"),
        ("prediction,outcome\n1,\x1b[31m\n", "a.csv", "value '\\x1b[31m'"),
        ("prediction,outcome\n1,2\n1,5,2,5\n", "a.csv", "line 3: has 4 cells and the header 2"),
        ("prediction,outcome\n1,5,2\n1,2\n", "a.csv", "line 2: has 3 cells and the header 2"),
        ('note,prediction\nx,1\n"open,2\ny,3\n', "a.csv", "line 3: unexpected end of data"),
        ('"prediction"\t"outcome"\n"1"\t5\t6\n', "a.tsv", "row.names = FALSE"),
        ("prediction,outcome\n1,2\n3,4\nprediction,outcome,series\n5,6,a\n", "a.csv", "line 4: has 3 cells"),
        ("forecast,actual,promo\n1,2,N\n3,4,Y\n", "a.csv", "among 'forecast', 'actual', 'promo'"),
        ("time prediction outcome\n1 2 3\n2   3\n", "a.txt", "line 3: has 2 cells and the header 3; write NA"),
        ("time,prediction,outcome\n1,2,3\n2,no data,none yet\n", "a.csv", "line 3, column 'prediction'"),
        ("prediction,Prediction\n1,2\n", "a.csv", "are both 'prediction'"),
        ("prediction,prediction\n1,2\n", "a.csv", "are both 'prediction'"),
        (
            "forecast,outcome\n1,2\n",
            "a.csv",
            "no `prediction` column among 'outcome', 'forecast'; name it with --column",
        ),
        ("prediction,outcome\n", "a.csv", "no rows"),
        (",,\n", "a.csv", "no `prediction` column"),
        ("", "a.csv", "is empty"),
        ("prediction\n1\n2\0\n", "a.csv", "line 3: holds a NUL"),
        (b"\x81\x8d\xff", "a.csv", "is not text"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "a.csv.gz", "cannot be unzipped"),
        ("text", "a.parquet", "cannot be read as Parquet"),
        ("text", "a.xlsx", "cannot be read as an Excel workbook"),
        ('{"prediction": 1}\n\n{"prediction": }', "a.jsonl", "line 3: is not JSON"),
        ('{"prediction": 1}\n3', "a.jsonl", "line 2: is not a JSON object"),
        ('{"prediction": 1}\n{"prediction": [1]}', "a.jsonl", "line 2, column 'prediction', value '[1]'"),
        ('{"prediction": 1, "id": "\\ud800"}', "a.jsonl", "half of a character"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_bad_file_is_refused_with_its_place(save, data, name, message):
    with pytest.raises(TableError, match=re.escape(message)):
        read(save(data, name))


def test_a_missing_file_or_a_folder(tmp_path):
    for path in (tmp_path / "none.csv", tmp_path):
        with pytest.raises(TableError, match=re.escape(str(path))):
            read(path)
