import pytest

from engine.common.text import decode_text
from engine.errors import FileFormatError


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_text_is_read_however_it_was_saved(encoding):
    assert decode_text("size,µs\r\nété,1\r".encode(encoding)) == "size,µs\nété,1\n"


def test_utf_8_that_is_no_prose_is_still_utf_8():
    text = "backend,operation,size,us\né积\n1\u1200"
    assert decode_text(text.encode()) == text


def test_binary_is_refused():
    with pytest.raises(FileFormatError, match="not text"):
        decode_text(bytes(range(256)))


def test_a_coloured_serial_log_with_boot_noise_is_text():
    assert decode_text(b"\xfe\xa0boot\n" + b"\x1b[0;32mready\x1b[0m\n" * 9).endswith("ready\x1b[0m\n")
