import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine.errors import FileFormatError, OptionError
from engine.timing import NEVER_MEASURED, NOT_IMPLEMENTED, ExecTime, Record, Series, Source, Time

VERSION_1 = """{"format": "glassrun-exec-time", "version": 1, "records": [
 {"backend": "numpy", "operation": "Conv+Relu", "size": 4096, "us": 35.5, "quantized": false, "source": "measured",
  "signature": "Conv(...)", "spread_us": 1.25, "samples": 9, "switch_us": 0.0},
 {"backend": "opencl", "operation": "TopK", "size": 0, "us": "not implemented"}]}"""


def table(*points):
    times = ExecTime()
    for size, us in points:
        times.record("cpu", "Add", size, us)
    return times


@pytest.mark.parametrize(
    ("points", "size", "expected"),
    [
        ([(100, 7)], 100, 7),
        ([(100, 7)], 10**9, 7),
        ([(10000, 1500), (20000, 1700)], 12160, 1543),
        ([(10000, 1700), (20000, 1500)], 12160, 1657),  # the step is truncated toward zero
        ([(100, 1.5), (200, 2.0)], 150, 1.75),
        ([(100, 10), (200, 20), (400, 100)], 300, 60),
        ([(100, 10), (200, 20), (400, 100)], 50, 5),
        ([(100, 10), (200, 20), (400, 100)], 800, 260),
        ([(100, 10), (200, 100)], 10, 1),
        ([(100, 50), (200, 20)], 1000, 50),
        ([(100, 0), (200, 0)], 100, 0),
    ],
)
def test_lookups_follow_onerts_rules(points, size, expected):
    source = Source.IMPORTED if points[0][0] <= size <= points[-1][0] else Source.EXTRAPOLATED
    assert table(*points).lookup("cpu", "Add", size) == Time(expected, source)


def test_a_repeat_keeps_the_mean():
    times = table((100, 10), (100, 20))
    assert times.lookup("cpu", "Add", 100).us == 15
    assert [record.samples for record in times] == [2]


def test_not_implemented_clears_the_series_covers_every_size_and_stays():
    times = table((100, 10))
    times.add(Record("cpu", "Add", 100, 12, signature="exact"))
    times.record_not_implemented("cpu", "Add")
    times.record("cpu", "Add", 200, 5)
    times = times.merged(table((300, 5)))
    assert [times.lookup("cpu", "Add", size) for size in (1, 100, 200, 300)] == [NOT_IMPLEMENTED] * 4
    assert times.exact("cpu", "Add", "exact") is None
    assert [row["us"] for row in times.rows()] == ["not implemented"]


def test_never_measured_is_another_answer():
    times = table((100, 10))
    times.record_not_implemented("cpu", "Tanh")
    assert times.lookup("cpu", "Add", 100, quantized=True) is NEVER_MEASURED
    assert times.lookup("cpu", "Tanh", 100, quantized=True) is NEVER_MEASURED
    assert times.lookup("gpu", "Add", 100) is NEVER_MEASURED


def test_permutes_are_kept_by_direction():
    times = ExecTime()
    times.record_permute("cpu", "gpu", 1000, 40)
    times.record_permute("cpu", "gpu", 3000, 80)
    assert times.lookup_permute("cpu", "gpu", 2000).us == 60
    assert times.lookup_permute("gpu", "cpu", 2000) is NEVER_MEASURED


def test_measured_series_say_when_they_interpolate():
    times = ExecTime(Record("cpu", "Add", size, size / 8, source=Source.MEASURED) for size in (100, 300))
    assert times.lookup("cpu", "Add", 100) == Time(12.5, Source.MEASURED)
    assert times.lookup("cpu", "Add", 200) == Time(25, Source.INTERPOLATED)


def test_merging_changes_neither_table_and_the_later_wins():
    first, second = table((100, 10), (200, 20)), table((100, 30))
    merged = first.merged(second)
    assert [record.us for record in merged] == [30, 20]
    assert [record.us for record in first] == [10, 20]
    assert len({first.revision, second.revision, merged.revision}) == 3


def test_a_change_shows_in_the_revision_and_in_lookups():
    times = table((100, 10))
    before = times.revision
    assert times.lookup("cpu", "Add", 200).us == 10
    assert times.revision == before
    times.record("cpu", "Add", 200, 30)
    assert times.revision != before
    assert times.lookup("cpu", "Add", 200).us == 30


@pytest.mark.parametrize(("size", "us"), [(-1, 1), (1.5, 1), (1, -1), (1, float("nan")), (1, "fast"), (1, None)])
def test_a_bad_record_is_refused_and_changes_nothing(size, us):
    times = ExecTime()
    with pytest.raises(OptionError, match=r"(size|us) must be a (whole )?number"):
        times.record("cpu", "Add", size, us)
    assert len(times) == 0


def test_version_1_is_read():
    times = ExecTime.from_dict(json.loads(VERSION_1))
    assert times.exact("numpy", "Conv+Relu", "Conv(...)") == Record(
        "numpy", "Conv+Relu", 4096, 35.5, False, Source.MEASURED, "Conv(...)", 1.25, 9
    )
    assert times.lookup("opencl", "TopK", 5) is NOT_IMPLEMENTED


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "version 2.*Upgrade"),
        ('"size": 0, ', "", r"records\[1\] lacks the key 'size'"),
        ('"samples"', '"sample"', r"records\[0\].sample is unknown. Did you mean samples"),
        ("35.5", '"35.5 ms"', r"records\[0\].us must be a number"),
        ('"measured"', '"guessed"', r"records\[0\].source must be"),
    ],
)
def test_mistakes_name_their_key(old, new, message):
    with pytest.raises(FileFormatError, match=message):
        ExecTime.from_dict(json.loads(VERSION_1.replace(old, new)))


names = st.text(st.characters(categories=("L", "N", "P", "S")), min_size=1, max_size=8)
records = st.builds(
    Record,
    names,
    names,
    st.integers(0, 2**40),
    st.none() | st.floats(0, 1e9),
    st.booleans(),
    st.sampled_from([Source.MEASURED, Source.IMPORTED]),
    st.just("") | names,
    st.floats(0, 1e6),
    st.integers(1, 1000),
)


@pytest.mark.parametrize("format", ["json", "csv"])
@given(st.lists(records, max_size=5))
def test_our_formats_lose_nothing(format, records):
    times = ExecTime(records)
    imported = [replace(record, source=Source.IMPORTED) for record in times]
    assert list(ExecTime.load(times.to_text(format).encode())) == imported


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 99), st.sampled_from(["", "a", "b"])), max_size=20))
def test_a_series_that_grew_record_by_record_equals_one_built_at_once(entries):
    times = ExecTime()
    for size, us, signature in entries:
        times.add(Record("cpu", "Add", size, us, signature=signature))
        fresh = ExecTime(times)
        assert all(times.lookup("cpu", "Add", at) == fresh.lookup("cpu", "Add", at) for at in range(11))


def test_recording_and_looking_up_in_turn_reads_few_records(monkeypatch):
    reads, read = [], Series._us
    monkeypatch.setattr(Series, "_us", lambda series, size: reads.append(size) or read(series, size))
    times = ExecTime()
    for size in range(0, 1000, 2):
        times.record("cpu", "Add", size, size)
        series = times.series("cpu", "Add")
        assert series.at(size).us == size
    assert len(reads) == 500
    times.record("cpu", "Add", 1, 1)
    assert times.series("cpu", "Add") is series


def test_numbers_may_have_a_point_or_quotes_but_a_time_may_not_be_null():
    edited = VERSION_1.replace("4096", "4096.0").replace("35.5", '"35.5"')
    assert list(ExecTime.load(edited.encode())) == list(ExecTime.load(VERSION_1.encode()))
    with pytest.raises(FileFormatError, match=r"records\[0\].us must be a number or"):
        ExecTime.load(VERSION_1.replace("35.5", "null").encode())
