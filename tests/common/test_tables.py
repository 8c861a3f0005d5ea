import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine.common.tables import find_table
from engine.errors import FileFormatError
from engine.memory import read_buffers
from engine.timing import ExecTime

TIMES = "backend,operation,size,us"
BUFFERS = "id,lower,upper,size"


def times(*lines, delimiter=",", header=TIMES):
    text = "\n".join([header.replace(",", delimiter), *(line.replace("/", delimiter) for line in lines)])
    return [(record.size, record.us) for record in ExecTime.load(text.encode())]


def buffers(*lines, header=BUFFERS):
    return [(buffer.id, buffer.size) for buffer in read_buffers("\n".join([header, *lines]).encode())]


@pytest.mark.parametrize(
    ("delimiter", "cells", "expected"),
    [
        (";", ["256/7", "2.097.152/3.750"], [(256, 7), (2097152, 3750)]),
        ("\t", ["32.768/3.750"], [(32768, 3750)]),
        (";", ["256,000/3,750", "2048,000/9,000"], [(256, 3.75), (2048, 9)]),
        (",", ["256.000/3.750", "2048.000/9.000"], [(256, 3.75), (2048, 9)]),
        (",", ['"32,768"/3.750'], [(32768, 3.75)]),
        (";", ["256/3.750", "512/0.5"], [(256, 3.75), (512, 0.5)]),
        (";", ["1 024/1 200,5", "2'048/'7"], [(1024, 1200.5), (2048, 7)]),
    ],
)
def test_the_numbers_show_their_decimal_mark(delimiter, cells, expected):
    assert times(*(f"npu/Add/{pair}" for pair in cells), delimiter=delimiter) == expected


def test_other_columns_say_nothing_about_the_decimal_mark():
    assert times('npu/Add/8/3.750/"1,2"', header=TIMES + ",layers") == [(8, 3.75)]


@pytest.mark.parametrize(
    ("delimiter", "cells"),
    [
        (";", ["256/3.750"]),
        (";", ["256/3,750"]),
        (",", ["256.000/3"]),
        (";", ["8/3.750", "16/0.5", "32/0,5"]),
    ],
)
def test_a_number_with_two_readings_is_refused(delimiter, cells):
    with pytest.raises(FileFormatError, match=r"Line 2: .* may be a fraction or thousands\. Write \d+ or \d+\.\d{4}"):
        times(*(f"npu/Add/{pair}" for pair in cells), delimiter=delimiter)


@pytest.mark.parametrize("cell", ["1 2", "1.2.3", "nan", "1e999", "12 us"])
def test_what_is_no_number_is_refused(cell):
    with pytest.raises(FileFormatError, match="Line 2: us must be a number"):
        times(f"npu/Add/8/{cell}")


@given(st.lists(st.integers(0, 10**10), min_size=1, max_size=4), st.sampled_from(",;\t"), st.booleans(), st.booleans())
def test_formatted_numbers_are_read_exactly_or_refused(thousandths, delimiter, grouped, decimal_comma):
    marks = str.maketrans(".,", ",.") if decimal_comma else {}
    cells = [f"{value / 1000:{',' * grouped}.3f}".translate(marks) for value in thousandths]
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows([("name", "us"), *(("a", c) for c in cells)])
    rows = find_table(text.getvalue(), "name", "us").rows(decimals=["us"])
    if all(1000 <= value < 10**6 for value in thousandths) and (decimal_comma or delimiter == ";"):
        with pytest.raises(FileFormatError, match="fraction or thousands"):
            rows[0].number("us")
    else:
        assert [row.number("us") for row in rows] == [value / 1000 for value in thousandths]


@pytest.mark.parametrize("notes", [('"wide', "", ""), ('"', '"', "")])
def test_a_quote_does_not_swallow_rows(notes):
    with pytest.raises(FileFormatError, match="Line 2 is not CSV: a quote opens here"):
        times(*(f"npu/Add/{size}/1/{note}" for size, note in enumerate(notes)), header=TIMES + ",note")
    with pytest.raises(FileFormatError, match="Line 2 is not CSV: a quote opens here"):
        buffers(*(f"t{size},0,1,{size},{note}" for size, note in enumerate(notes)), header=BUFFERS + ",note")


def test_a_note_may_have_several_lines():
    assert buffers('x,0,1,8,"one,\ntwo"', "y,0,1,16,", header=BUFFERS + ",note") == [("x", 8), ("y", 16)]


@pytest.mark.parametrize(
    ("operation", "message"),
    [("Permute to Npu", "backend must be spelt 'npu', as on line 2"), ("permute to npu", "operation .* 'Permute to")],
)
def test_a_permute_in_other_letter_case_is_refused(operation, message):
    with pytest.raises(FileFormatError, match=f"Line 3: {message}"):
        times("npu/Add/8/1", f"cpu/{operation}/8/1")


def test_a_hash_before_numbers_is_not_taken_for_a_comment():
    assert buffers("# sizes, in bytes", "#x,0.0,2.0,8.0") == [("#x", 8)]
    with pytest.raises(FileFormatError, match="Line 2: it may be a row or a comment"):
        times("#1/npu/Add/8/1", header="layer," + TIMES)


@pytest.mark.parametrize("name", ["resumed", "partial_sum", "total_loss"])
def test_a_buffer_that_adds_up_is_still_a_buffer(name):
    assert buffers("x,0,1,8", "y,0,1,8", f"{name},0,2,16")[-1] == (name, 16)


def test_a_last_row_called_sum_that_adds_up_is_refused():
    with pytest.raises(FileFormatError, match="Line 4: it may be a buffer or the total"):
        buffers("x,0,1,8", "y,0,1,8", "sum,0,2,16")


def test_a_title_that_names_the_columns_is_not_the_header():
    assert times("npu/Add/8/1", header="Times by backend and operation\n" + TIMES) == [(8, 1)]


@pytest.mark.parametrize("format", ["csv", "json"])
def test_an_export_with_two_spellings_opens_whole_with_a_note(format):
    exported = ExecTime()
    exported.record("npu", "Add", 8, 1)
    exported.record_permute("cpu", "NPU", 8, 2)
    imported = ExecTime.load(exported.to_text(format).encode())
    assert list(imported) == list(exported)
    assert any("both 'NPU' and 'npu'" in note for note in imported.notes)


def test_an_accent_is_the_same_however_it_is_encoded():
    assert ExecTime.load(f"{TIMES}\npuc\u00e9,Add,8,1\npuce\u0301,Add,16,2".encode()).backends == ["puc\u00e9"]
