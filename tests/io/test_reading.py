"""These tests read files as people save them, and check what is refused."""

import bz2
import datetime as dt
import gzip
import json
import lzma
from functools import partial

import pandas as pd
import pytest
from pyspark.sql import functions as F

from sparkml_course import io
from sparkml_course.errors import InputError

CLEAN = """id,the size,n,kind,day,at,ok
007,1234.5,3,café,2024-01-31,2024-03-10 02:30:00,true
010,,1200,"b, c",2024-02-01,2024-03-10 14:05:00,false
123,-0.25,7,café,2024-02-02,2024-03-11 00:10:00,true
"""
ROWS = [
    ("007", 1234.5, 3, "café", dt.date(2024, 1, 31), dt.datetime(2024, 3, 10, 2, 30), True),
    ("010", None, 1200, "b, c", dt.date(2024, 2, 1), dt.datetime(2024, 3, 10, 14, 5), False),
    ("123", -0.25, 7, "café", dt.date(2024, 2, 2), dt.datetime(2024, 3, 11, 0, 10), True),
]
VARIANTS = {
    "clean.csv": CLEAN,
    "german.CSV": """\ufeffsep=;
Bericht;;;;;;

id;the size;n;kind;day;at;ok
007;1.234,5;3;café;31.01.2024;10.03.2024 02:30;TRUE
010;#N/A;1200;b, c;01.02.2024;10.03.2024 14:05;FALSE
;;;;;;
123;-0,25;7;cafe\u0301;02.02.2024;11.03.2024 00:10;TRUE
""".replace("\n", "\r\n"),
    "american.csv": """Flights, as of May
id , the size, n, kind, day, at, ok,
007, "1,234.5", 3.0, café, 1/31/2024, 3/10/2024 2:30 AM, True,
010, ?, 1.2e3, "b, c", 2/1/2024, 3/10/2024 2:05 PM, False,
123, -.25, 7,  café , 2/2/2024, 3/11/2024 12:10 AM, True,""",
    "named.tsv.gz": """id\tthe size\tn\tkind\tday\tat\tok
007\t1 234.5\t3\tcafé\t31 Jan 2024\t2024/03/10T02:30\ttrue
010\tNA\t1200\tb, c\t1-Feb-2024\t2024/03/10T14:05\tfalse
123\t-0.25\t7\tcafé\t2 February 2024\t2024/03/11T00:10\ttrue
""",
    "lines.jsonl": """{"id":"007","the size":1234.5,"n":3,"kind":"café","day":"2024-01-31","at":"2024-03-10T02:30:00","ok":true}
{"id":"010","n":1200,"kind":"b, c","day":"2024-02-01","at":"2024-03-10T14:05:00","ok":false}

{"ok":true,"id":"123","the size":"-0.25","n":7,"kind":"café","day":"2024-02-02","at":"2024-03-11T00:10:00"}
""",  # noqa: E501
}


@pytest.fixture
def read(spark, tmp_path):
    def read(text, name="in.csv", **options):
        data = text if isinstance(text, bytes) else text.encode()
        (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
        return io.read(spark, tmp_path / name, **options)

    return read


@pytest.mark.parametrize("name", VARIANTS)
def test_every_variant_gives_the_clean_files_rows(read, name):
    rows = read(VARIANTS[name], name)
    assert rows.columns == ["id", "the size", "n", "kind", "day", "at", "ok"]
    assert [kind for _, kind in rows.dtypes] == [
        "string",
        "double",
        "bigint",
        "string",
        "date",
        "timestamp_ntz",
        "boolean",
    ]
    assert list(map(tuple, rows.collect())) == ROWS


@pytest.mark.parametrize(
    ("text", "message", "options", "first"),
    [
        ("d,y\n01/02/2024,a\n", "--dates", {"dates": "day-first"}, dt.date(2024, 2, 1)),
        ("day,y\n45296,a\0\n", "--dates serial", {"dates": "serial"}, dt.date(2024, 1, 5)),
        ("day,y\n45296,a\n", "or numbers", {"dates": "numbers"}, 45296),
        ("x;y\n1.200;a\n", "--decimal", {"decimal": ","}, 1200),
        ('x,y\n"1,200",a\n', "--decimal", {"decimal": "."}, 1200),
        ("x,y\nNo,1\nno,2\nno,3\n", "--spellings", {"spellings": "same"}, "no"),
        ("x,y\nAa,1\naa,2\n", "--spellings", {"spellings": "distinct"}, "Aa"),
        ('ham\t"so he\nham\tsaid\n', "--columns", {"columns": ["x", "y"]}, "ham"),
        ("x,y\né,1\n".encode("latin-1"), "--encoding", {"encoding": "iso-8859-1"}, "é"),
        ("x\ty\r\né\t1\r\n".encode("utf-16"), "--encoding", {"encoding": "utf-16"}, "é"),
        ("x,y\n1,a\n2,b\n3f,c\n", "--categories", {"categories": ["x"]}, "1"),
    ],
)
def test_what_is_ambiguous_names_the_option_that_settles_it(read, text, message, options, first):
    with pytest.raises(InputError, match=message):
        read(text)
    assert read(text, **options).first()[0] == first


@pytest.mark.parametrize(
    ("head", "tail", "last"),
    [
        ("1,a", "007,a", "007"),
        (",a", "x,a", "x"),
        ("1,a", '"2,5",a', 2.5),
        ("02/01/2024,a", "31/01/2024,a", dt.date(2024, 1, 31)),
        ("2024-01-02,a", "2024-01-02 10:00,a", dt.datetime(2024, 1, 2, 10)),
        ("a,1", '"two\nlines",1', "two\nlines"),
        ("Plain,1", "plain.,1", "Plain"),
    ],
)
def test_what_the_head_does_not_show_is_found(read, head, tail, last):
    rows = read("x,y\n" + f"{head}\n" * 1100 + f"{tail}\n").collect()
    assert (len(rows), rows[-1].x) == (1101, last)


def test_several_files_and_other_formats(spark, read, tmp_path):
    clean = read(CLEAN)
    for name in "a", "b":
        (tmp_path / f"parts/part={name}").mkdir(parents=True)
        (tmp_path / f"parts/part={name}/rows.csv").write_text(CLEAN)
    assert io.read(spark, tmp_path / "parts").groupBy("part").count().collect() in (
        [("a", 3), ("b", 3)],
        [("b", 3), ("a", 3)],
    )
    (tmp_path / "parts/part=b/rows.csv").write_text(CLEAN.replace("the size,n", "n,the size"))
    with pytest.raises(InputError, match="headers"):
        io.read(spark, f"{tmp_path}/parts/*/*.csv")
    clean.write.orc(str(tmp_path / "orc"))
    clean.createOrReplaceTempView("some_rows")
    for source in tmp_path / "orc", "some_rows":
        assert list(map(tuple, io.read(spark, source).collect())) == ROWS
    with pytest.raises(InputError, match="row of totals"):
        read(CLEAN + "Total,1234.25,1210,,,,\n")


def write_rows(path, count):
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = pd.DataFrame({"x": range(count), "y": "a"})
    writers = {
        ".parquet": rows.to_parquet,
        ".csv": partial(rows.to_csv, index=False),
        ".jsonl": partial(rows.to_json, orient="records", lines=True),
        ".libsvm": lambda path: path.write_text("1 1:2\n" * count),
    }
    writers[path.suffix](path)


@pytest.mark.parametrize("suffix", ["parquet", "csv", "jsonl", "libsvm"])
def test_plain_subfolders_are_read(spark, tmp_path, suffix):
    root = tmp_path / "run=1"  # above the input, so not a partition
    write_rows(root / f"in/a.{suffix}", 100)
    write_rows(root / f"in/2024/01/b.{suffix}", 900)
    counts = [io.read(spark, root / name).count() for name in ("in", "in/*", "in/2024")]
    assert counts == [1000, 1000, 900]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (".", "year=2024"),
        ("old", "year=2024"),
        ("month=1", "year=2024"),
        ("year=2023", "year=2024/month=1"),
        ("2023/month=1", "2024/month=1"),
    ],
)
@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_uneven_partitions_are_refused(spark, tmp_path, first, second, suffix):
    write_rows(tmp_path / first / f"a.{suffix}", 100)
    write_rows(tmp_path / second / f"b.{suffix}", 900)
    with pytest.raises(InputError, match="mixed layout"):
        io.read(spark, tmp_path)


def test_a_delta_table_is_not_read_as_all_its_files(spark, tmp_path):
    write_rows(tmp_path / "a.parquet", 1)
    write_rows(tmp_path / "_delta_log/0.jsonl", 1)
    with pytest.raises(InputError, match="Delta table"):
        io.read(spark, tmp_path)


def test_subfolders_of_partitions_are_read(spark, tmp_path):
    write_rows(tmp_path / "year=2023/a.parquet", 100)
    write_rows(tmp_path / "year=2024/late/b.parquet", 900)
    assert dict(io.read(spark, tmp_path).groupBy("year").count().collect()) == {
        2023: 100,
        2024: 900,
    }


@pytest.mark.parametrize(
    "cell", ["x" * 200_000, 'a, "b" ' * 30_000 + "c", "a line\n" * 30_000 + "c"], ids=len
)
@pytest.mark.parametrize("after", [0, 20])
def test_a_long_cell_is_read(read, cell, after):
    quoted = cell.replace('"', '""')
    rows = read("x,y\n" + "1,a\n" * 5 + f'2,"{quoted}"\n' + "3,b\n" * after).collect()
    assert (len(rows), rows[5].y) == (6 + after, cell)


def nested(depth):
    return b'{"a":' * depth + b"1" + b"}" * depth


def test_json_with_many_brackets_is_read_unless_they_nest_too_deep(read):
    wide = json.dumps({"items": [{"n": [1]}] * 200, "text": '"[{\\' * 20_000})
    rows = read("\ufeff" + '{"x":1}\n' * 200 + f"{wide}\n{nested(150).decode()}\n", "in.jsonl")
    assert (rows.columns, rows.count()) == (["x", "a", "items", "text"], 202)


def test_partitions_of_json_lines_become_columns(spark, tmp_path):
    write_rows(tmp_path / "year=2024/a.jsonl", 1)
    assert io.read(spark, tmp_path).first().asDict() == {"x": 0, "y": "a", "year": 2024}


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("in.csv.xz", lzma.compress(CLEAN.encode()), r"packed as \.xz"),
        ("in.csv.zip", b"PK\3\4\xff", r"packed as \.zip"),
        ("in.xlsx", b"PK\3\4\xff", "workbook"),
        ("in.csv.bz2", bz2.compress(CLEAN.encode())[:-40], "cut short"),
        ("in.csv.gz", gzip.compress(CLEAN.encode())[:-40], "cut short"),
        ("in.parquet", b"PAR1" + bytes(100), "cut short"),
        ("in.jsonl", nested(400), "nested more than 150 deep"),
        ("late.jsonl", b'{"a":1}\n' * 200 + nested(400), "nested more than 150 deep"),
        ("in.json", b"[\n" + nested(400) + b"\n]", "nested more than 150 deep"),
        ("empty.jsonl", b"{}\n", "no JSON object"),
        ("in.jsonl", b'{"a":"' + b"[" * 400 + b'"}\n{"a":', "not a JSON object"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_gets_one_message(spark, tmp_path, name, data, message):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(InputError, match=message) as caught:
        io.read(spark, tmp_path / name)
    assert "\n" not in str(caught.value)


def test_the_raw_public_files(spark, shared_data):
    adult = io.read(spark, shared_data / "raw/adult_train.csv.gz")
    assert (adult.count(), adult.where("work_class IS NULL").count()) == (32_561, 1836)
    assert (
        io.read(spark, shared_data / "raw/sms_spam.tsv", columns=["label", "text"]).count() == 5574
    )
    power = io.read(spark, shared_data / "raw/drahi_x_hourly.csv.gz")
    assert power.agg(F.unix_seconds(F.min(power.columns[0]))).first()[0] == 1468540800
