"""These tests guard the JSON reader's call into Spark's private handles.

One fails when the call stops having its effect, and the others read without it.
"""

import pytest

from sparkml_course import io
from sparkml_course.errors import InputError
from sparkml_course.io import json_records

LINES = '{"b":1,"a":"é"}\n' * 200 + '{"b":2.5,"late":{"c":[true]}}\n'
TOO_DEEP = '{"a":1}\n' * 200 + '{"a":' * 400 + "1" + "}" * 400


def assert_reads_json(spark, tmp_path):
    (tmp_path / "in.jsonl").write_text(LINES)
    rows = io.read(spark, tmp_path / "in.jsonl")
    assert rows.dtypes == [("b", "double"), ("a", "string"), ("late", "struct<c:array<boolean>>")]
    first, *_, last = rows.collect()
    assert (first.a, last.b, last.late.c) == ("é", 2.5, [True])


def test_json_types_are_inferred_without_sending_lines_to_python(spark, tmp_path, monkeypatch):
    rdd = property(lambda _: pytest.fail("The private call failed, so the slow way was taken."))
    monkeypatch.setattr(type(spark.range(1)), "rdd", rdd)
    assert_reads_json(spark, tmp_path)


@pytest.mark.parametrize(
    "broken_call",
    [lambda lines: lines._renamed_handle, lambda lines: lines._jdf.removedMethod()],
    ids=["in Python", "in the JVM"],
)
def test_json_is_read_when_the_private_call_has_changed(spark, tmp_path, monkeypatch, broken_call):
    monkeypatch.setattr(json_records, "_infer_schema_in_jvm", broken_call)
    assert_reads_json(spark, tmp_path)


@pytest.mark.parametrize(
    ("text", "message"),
    [(TOO_DEEP, "nested more than 150 deep"), (LINES + '{"a":', "not a JSON object")],
    ids=["too deep", "malformed"],
)
def test_bad_json_is_refused_without_the_private_call(spark, tmp_path, monkeypatch, text, message):
    monkeypatch.setattr(json_records, "_infer_schema_in_jvm", lambda lines: lines._renamed_handle)
    (tmp_path / "in.jsonl").write_text(text)
    with pytest.raises(InputError, match=message):
        io.read(spark, tmp_path / "in.jsonl")
