import json

import pytest

from engine.errors import FileFormatError
from engine.schedule import read_tasks, schedule, schedule_dict

VERSION_1 = """{
  "version": 1,
  "processors": ["big", "little"],
  "tasks": [
    {"id": "café", "cost": {"big": 2, "little": 8}},
    {"id": "load", "cost": {"big": 1, "little": 1.5}, "pin": "little"}
  ],
  "edges": [{"from": "load", "to": "café", "cost": 3}]
}"""


def read(tmp_path, text, encoding="utf-8"):
    path = tmp_path / "tasks.json"
    path.write_bytes(text.encode(encoding))
    return read_tasks(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_version_1_file_is_scheduled(tmp_path, encoding):
    problem = read(tmp_path, VERSION_1.replace("\n", "\r\n"), encoding)
    result = json.loads(json.dumps(schedule_dict(problem, schedule(problem, "heft"))))
    assert (result["makespan"], result["lower_bound"], result["optimal"]) == (6.5, 6.5, True)
    assert result["tasks"] == [
        {"id": "load", "processor": "little", "start": 0, "end": 1.5},
        {"id": "café", "processor": "big", "start": 4.5, "end": 6.5},
    ]
    assert [option["finish"] for option in result["steps"][1]["candidates"]] == [6.5, 9.5]


def test_numbers_and_their_text_are_one_and_notes_are_ignored(tmp_path):
    text = (
        '{"about": "x", "processors": [1], "tasks": [{"id": 7, "cost": {"1": " 2.5"}}, {"id": "8", "cost": {"1": 1}}],'
    )
    assert schedule(read(tmp_path, text + '"edges": [{"from": "7", "to": 8, "cost": 0}]}')).makespan == 3.5


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "version is 2.*Upgrade"),
        ('"little"],', '"little"]', "Line 4, column 3 is not JSON"),
        ('"edges"', '"Edge"', "key Edge is unknown. Did you mean edges"),
        ('"id": "load", ', "", r"tasks\[1\] lacks the key 'id'"),
        ('"id": "load"', '"id": "café"', r"tasks\[1\].id is 'café', as an earlier"),
        ('"big": 2', '"bog": 2', r"key of tasks\[0\].cost is 'bog'"),
        ('"big": 2', '"little": 2', "'little' is given twice"),
        ('"big": 2', '"big": -2', r"tasks\[0\].cost.big must be a number"),
        ('"big": 2', '"big": "1e99"', r"tasks\[0\].cost must be a number"),
        ('"big": 2', '"big": NaN', r"tasks\[0\].cost.big must be a number"),
        ('"big": 2', '"big": true', r"tasks\[0\].cost.big must be a number"),
        ('"big": 2, "little": 8', "", r"tasks\[0\].cost is empty"),
        ('"little": 1.5', '"little": null', r"tasks\[1\].pin is 'little', which is not a processor that can"),
        ('"to": "café"', '"to": "tea"', r"edges\[0\].to is 'tea'"),
        ('"cost": 3}', '"cost": 3}, {"from": "café", "to": "load", "cost": 1}', "cycle: café → load → café"),
        ('["big", "little"]', '"big"', "processors must be a list"),
        (VERSION_1, "[]", "must be a table of keys"),
        pytest.param(VERSION_1, "[" * 9999, "nested too deeply", id="deep"),
    ],
)
def test_a_mistake_is_named_by_key_or_line(tmp_path, old, new, message):
    with pytest.raises(FileFormatError, match=r"tasks\.json: .*" + message):
        read(tmp_path, VERSION_1.replace(old, new))


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(FileFormatError, match=r"absent\.json: No such file"):
        read_tasks(tmp_path / "absent.json")
