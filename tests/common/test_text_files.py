import os

import pytest

from engine.common import limits
from engine.common.files import read_file
from engine.common.text import decode_text
from engine.errors import FileFormatError, LimitError


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_unicode_is_read_however_it_was_saved(encoding):
    assert decode_text("size,µs\r\né积\u1200,1\r".encode(encoding)) == "size,µs\né积\u1200,1\n"


@pytest.mark.parametrize("word", ["µs", "niño", "man\u2019s", "1\xa0024"])
def test_a_spreadsheet_s_code_page_is_read_and_named(word):
    with pytest.warns(UserWarning, match="read as Windows-1252: 'size,"):
        assert decode_text(f"id\r\nsize,{word}".encode("cp1252")) == f"id\nsize,{word}"


@pytest.mark.parametrize("data", [bytes(range(256)), "size".encode("utf-16-le"), "size".encode("utf-16")[:-1]])
def test_what_is_not_text_is_refused(data):
    with pytest.raises(FileFormatError, match=r"not text.*Save it in UTF-8"):
        decode_text(data)


def test_a_pipe_is_read_up_to_the_limit(monkeypatch):
    def through_a_pipe(data):
        out, into = os.pipe()
        os.write(into, data)
        os.close(into)
        with os.fdopen(out):
            return read_file(f"/dev/fd/{out}")

    monkeypatch.setattr(limits, "FILE_BYTES", 5)
    assert through_a_pipe(b"12345") == b"12345"
    with pytest.raises(LimitError, match="is 6, over the limit of 5"):
        through_a_pipe(b"123456")


def test_a_device_is_refused():
    with pytest.raises(FileFormatError, match="is a folder or a device"):
        read_file(os.devnull)
