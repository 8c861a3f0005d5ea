from typing import NamedTuple

import pytest

from engine.cli import main

MODEL = """\
input x: float32[n,4]
h = Relu(x)
file = Softmax(h)
output file, h
"""


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def glassrun(tmp_path, monkeypatch, capsys, empty_home):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.txt").write_text(MODEL)

    def call(line):
        with pytest.raises(SystemExit) as exit:
            main(line.split())
        return Result(exit.value.code, *capsys.readouterr())

    return call
