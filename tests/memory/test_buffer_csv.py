import pytest

from engine.errors import FileFormatError
from engine.memory import Buffer, buffers_csv, read_buffers

PLAIN = "id,lower,upper,size\nentrée,0,3,4096\n007,3,9,1250000\n"
BUFFERS = [Buffer("entrée", 4096, 0, 3), Buffer("007", 1250000, 3, 9)]


def test_it_writes_minimallocs_columns():
    assert buffers_csv(BUFFERS) == PLAIN
    assert buffers_csv(BUFFERS[:1], [64]) == "id,lower,upper,size,offset\nentrée,0,3,4096,64\n"


@pytest.mark.parametrize(
    "data",
    [
        PLAIN.encode(),
        PLAIN.encode("utf-8-sig"),
        PLAIN.encode("utf-16"),
        PLAIN.replace("\n", "\r\n").encode("cp1252"),
        PLAIN.replace(",", ";").encode(),
        PLAIN.replace(",", "\t").encode(),
        PLAIN.replace(",", " , ").encode(),
        ("Buffers, by size\n\n" + PLAIN + ",,,\n# the end\n").encode(),
        (PLAIN + "Total,3,12,1254096\n").encode(),
        'Size,ID,Lower,Upper,Note\n"4,096",entrée,0.0,3.0,x\n1.25E6,007,3,9,\n'.encode(),
        "id;lower;upper;size\nentrée;0;3,0;4 096\n007;3;9;1.250.000\n".encode(),
    ],
)
def test_however_it_was_saved(data):
    assert read_buffers(data) == BUFFERS


def test_ids_stay_text_in_a_spreadsheet_and_come_back_unchanged():
    buffers = [Buffer(name, 1, 0, 1) for name in ("=1+1", "@3", "-x", "'=x", "'", 'a,"b"', "#7", "%7", "total")]
    text = buffers_csv(buffers)
    assert not any(line.startswith(tuple("=+-@")) for line in text.splitlines())
    assert read_buffers(text.encode()) == buffers


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ("b,0,x,4", "upper must be a whole number, not 'x'"),
        ("b,0,3,4.5", "size must be a whole number"),
        ("b,0,3,4.096", "may be a fraction or thousands"),
        ("b,0,3,-4", "its size, -4, is negative"),
        ("b,3,3,4", r"upper \(3\) must be more than lower \(3\)"),
        ("b,0,3", "size is empty"),
        ("b,0,3,4,096", "5 values for 4 columns"),
        ("b,0,3,1e30", "the largest that can be planned"),
        ("007,0,3,4", "the id '007' is on line 3 too"),
    ],
)
def test_a_bad_row_is_named(row, words, tmp_path):
    (tmp_path / "b.csv").write_bytes(f"{PLAIN}\n{row}\n".encode())
    with pytest.raises(FileFormatError, match=rf"b\.csv: Line 5: .*{words}.* The row is '{row}'"):
        read_buffers(tmp_path / "b.csv")


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "the column 'id' is missing"),
        (b"id,lower,end,size\na,0,1,4\n", "the column 'upper' is missing"),
        (b"id,lower,upper,size,size\n", "the column 'size' is there twice"),
        (b"id,lower,upper,size,alignment\na,0,1,4,16\n", "Line 2: .*cannot have an alignment of its own"),
    ],
)
def test_a_bad_header_is_named(data, words):
    with pytest.raises(FileFormatError, match=words):
        read_buffers(data)


def test_a_missing_file(tmp_path):
    with pytest.raises(FileFormatError, match=r"none\.csv: No such file"):
        read_buffers(tmp_path / "none.csv")
