"""`driftband backtest`: what it prints and what it writes."""

import csv
import gzip
import io
import json
import math
import sys
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from driftband.tables import delimited, reading, results, table
from driftband.tables.results import defuse
from driftband_daemon.app.cli import main
from tests.tables.support import content, panel, read

ERRORS = "prediction,outcome\n" + "".join(f"0,{error}\n" for error in range(1, 11)) + "0,\n"


@pytest.fixture
def backtest(monkeypatch, capsys, tmp_path):
    """Runs the command with the method `rolling`, checks its exit status, and returns what it printed."""
    monkeypatch.chdir(tmp_path)

    def backtest(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["driftband", "backtest", "--method", "rolling", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        printed = capsys.readouterr()
        assert ended.value.code == status, printed.err
        return printed.err if status else printed.out

    return backtest


def written(path="out.csv"):
    with open(path, encoding="utf-8", newline="") as file:  # noqa: PTH123
        return list(csv.reader(file))


def test_the_result_follows_the_inputs_rows(backtest, save):
    backtest(save(ERRORS), "--out", "out.csv", "--level", "90", "--level", "0.975")
    header, *rows = written()
    added = "lower_90 upper_90 covered_90 lower_97.5 upper_97.5 covered_97.5 status alarms provisional"
    assert header == ["prediction", "outcome", *added.split()]
    assert rows[0] == ["0", "1", "-inf", "inf", "true", "-inf", "inf", "true", "warming_up", "", "false"]
    assert [row[:5] for row in rows[-2:]] == [["0", "10", "-9.0", "9.0", "false"], ["0", "", "-10.0", "10.0", ""]]


def test_the_summary(backtest, save):
    summary = json.loads(backtest(save(ERRORS), "--json"))
    assert (summary["predictions"], summary["settled"], summary["pending"], summary["warming_up"]) == (11, 10, 1, 9)
    figures = {"level": 0.9, "covered": 9, "coverage": 0.9, "width": 18, "interval_score": 38, "unbounded": 0.9}
    assert summary["levels"] == [pytest.approx(figures)]
    text = backtest(save(",prediction,outcome,[red]\x1b\n0,1,2,3\n"))
    assert "There are no times, so rows are in order" in text
    assert "one without a name, '[red]\\x1b'" in text


def test_a_streams_settings_come_from_the_file(backtest, save):
    settings = save("[streams.demand]\nminimum = 0\nlevels = [0.8]\n", "settings.toml")
    backtest(save(ERRORS), "--config", settings, "--stream", "demand", "--out", "out.csv")
    assert (written()[0][2], written()[-1][2:4]) == ("lower_80", ["0.0", "9.0"])


def test_classes_get_sets(backtest, save):
    path = save("probability_a,probability_b,outcome\n" + "0.8,0.2,a\n" * 10)
    backtest(path, "--out", "out.csv")
    backtest(path, "--out", "out.jsonl")
    assert [json.loads(row[3]) for row in written()[-2:]] == [["a", "b"], ["a"]]
    assert pl.read_ndjson("out.jsonl")["set_90"].to_list()[-2:] == [["a", "b"], ["a"]]


@pytest.mark.parametrize("name", ["out.csv", "out.csv.gz", "out.parquet", "out.parquet.gz", "out.jsonl"])
def test_each_format_reads_back_as_the_same_history(backtest, tmp_path, monkeypatch, name):
    monkeypatch.setattr(results, "_ROWS_AT_A_TIME", 50)
    panel(15).write_csv("in.csv", separator=";", decimal_comma=True)
    backtest("in.csv", "--out", name)
    assert content(read(tmp_path / name)) == content(read(tmp_path / "in.csv"))


@pytest.mark.parametrize("name", ["out.csv", "out.parquet", "out.jsonl"])
@pytest.mark.slow
def test_a_large_file_gives_what_a_small_one_would(backtest, tmp_path, monkeypatch, name):
    panel(150).with_columns(price=2.5).write_csv("in.csv", separator=";", decimal_comma=True)
    backtest("in.csv", "--out", f"small_{name}")
    monkeypatch.setattr(table, "_LARGE", 1000)
    monkeypatch.setattr(delimited, "_PART_CHARACTERS", 5000)
    backtest("in.csv", "--out", name)
    assert (tmp_path / name).read_bytes() == (tmp_path / f"small_{name}").read_bytes()


def test_a_file_that_cannot_fit_is_refused_before_it_is_read(backtest, monkeypatch):
    pl.select(prediction=pl.repeat(0.0, 2_000_000)).write_parquet("in.parquet")
    assert reading._free_bytes() > 1e8
    monkeypatch.setattr(reading, "_free_bytes", lambda: 1e8)
    assert "GB of memory, and 0.1 GB is free" in backtest("in.parquet", status=1)


def test_running_out_of_memory_gets_a_message(backtest, save, monkeypatch):
    monkeypatch.setattr(delimited, "read_delimited", lambda *_: bytearray(2**60))
    assert "ran out of memory" in backtest(save(ERRORS), status=1)


def test_unbounded_is_infinite_in_parquet_and_null_in_json(backtest, save, tmp_path):
    backtest(save(ERRORS), "--out", "out.parquet")
    backtest(save(ERRORS), "--out", "out.jsonl.gz")
    assert pl.read_parquet("out.parquet").row(0) == (0, 1, -math.inf, math.inf, True, "warming_up", "", False)
    first = json.loads(gzip.decompress((tmp_path / "out.jsonl.gz").read_bytes()).splitlines()[0])
    assert (first["outcome"], first["lower_90"], first["covered_90"]) == (1, None, True)


def test_csv_is_written_in_utf8_with_commas_and_decimal_points(backtest, save):
    text = "id;prediction;outcome;price;note;status\n007;1.234,5;NA;2,50;é, ü;open\n"
    assert "'status' becomes 'input_status'" in backtest(save(text.encode("cp1252")), "--out", "out.csv")
    assert written()[0][:6] == ["id", "prediction", "outcome", "price", "note", "input_status"]
    assert written()[1][:6] == ["007", "1234.5", "", "2.50", "é, ü", "open"]


def test_columns_of_any_type_and_name_pass_through(backtest):
    odd = {"*": [[1, 2]], "^.*$": [b"\x01"], "": [timedelta(days=1)], "at": [datetime(2026, 1, 4, tzinfo=UTC)]}
    pl.DataFrame({"prediction": [1.5]} | odd).write_parquet("in.parquet")
    for name in ("out.csv", "out.jsonl", "out.parquet"):
        backtest("in.parquet", "--out", name)
    assert written()[0][1:5] == list(odd)
    assert written()[1][1:5] == ["[1, 2]", "01", "P1D", "2026-01-04T00:00:00Z"]


def test_text_never_becomes_a_formula(backtest, save):
    formulas, plain = ["=1+1", "+A1", "-1+A1", "@SUM(A1)", " =1", "\tx", "-1\n=1"], ["-1.5", "-inf", "+2e-3", "a=b"]
    expected = [f"'{text}" for text in formulas] + plain
    assert defuse(pl.Series(formulas + plain)).to_list() == expected
    source = io.StringIO()
    csv.writer(source, quoting=csv.QUOTE_ALL).writerows(
        [("=note", "prediction"), *((text, -1) for text in formulas + plain)]
    )
    backtest(save(source.getvalue()), "--out", "out.csv")
    assert [row[:2] for row in written()] == [["'=note", "prediction"], *([text, "-1"] for text in expected)]


def test_the_input_is_never_overwritten(backtest, save, tmp_path):
    path = save(ERRORS)
    (tmp_path / "link.csv").symlink_to(path)
    for name in (path.name, "link.csv"):
        assert "is the input" in backtest(path, "--out", name, status=1)
    assert path.read_text() == ERRORS


def test_a_failed_write_leaves_the_earlier_result(backtest, save, tmp_path, monkeypatch):
    def fill_the_disk(frame, texts, suffix, file):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(results, "_write", fill_the_disk)
    out = save("earlier", "out.csv")
    assert "No space left" in backtest(save(ERRORS), "--out", out, status=1)
    assert (out.read_text(), sorted(path.name for path in tmp_path.iterdir())) == ("earlier", ["out.csv", "rows.csv"])


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--out", "out.xlsx"], 1, "use .csv"),
        (["--out", "nowhere/out.csv"], 1, "a folder that exists"),
        (["--level", "100"], 1, "`levels`"),
        (["--method", "given"], 1, "line 2, field 'prediction_lower': missing"),
        (["--decimal", "x"], 1, "the decimal mark is"),
        (["--column", "prediction"], 2, "prediction=forecast"),
    ],
)
def test_a_mistake_gets_a_message(backtest, save, arguments, status, message):
    assert message in backtest(save(ERRORS), *arguments, status=status)
