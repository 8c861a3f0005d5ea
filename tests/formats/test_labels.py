import io
import zipfile

import pytest
from onnx import helper

import engine
from engine.errors import FileFormatError
from engine.examples import EXAMPLES
from engine.formats.labels import MOST_BYTES, read_labels
from tests.views.models import branching_model

LABELS = ("ant", "bee, queen", "café")


@pytest.mark.parametrize(
    "text",
    [
        "ant\nbee, queen\ncafé\n",
        "\ufeffant\r\nbee, queen\r\n\r\ncafé",
        "0 ant\n1  bee, queen\n2\tcafé",
        'id,name\n0,ant\n1,"bee, queen"\n2,café',
        'Animals\n"ant","0",\n"bee, queen","1",\n"café","2",',
        '["ant", "bee, queen", "café"]',
        "{0: 'ant', 1: 'bee, queen', 2: 'café'}",
        '{"2": ["n3", "café"], "0": ["n1", "ant"], "1": ["n2", "bee, queen"]}',
        '{"id2label": {"0": "ant", "1": "bee, queen", "2": "café"}, "tied": true}',
    ],
)
def test_the_usual_forms_are_read(text):
    assert read_labels(text.encode()) == LABELS


@pytest.mark.parametrize(
    ("text", "code_page"),
    [
        ("кошка\nлошадь", "cp1251"),  # noqa: RUF001
        ("cat\nёж", "cp1251"),
        ("猫\n犬", "shift_jis"),
        ("猫\n狗", "gbk"),
        ("kůň\npes", "cp1250"),
    ],
)
def test_labels_are_read_from_unicode_and_refused_in_a_code_page(text, code_page):
    assert read_labels(text.encode()) == read_labels(text.encode("utf-16")) == tuple(text.split())
    with pytest.raises(FileFormatError, match=r"list of labels cannot be read.*Save it in UTF-8"):
        read_labels(text.encode(code_page))


@pytest.mark.parametrize(
    "labels",
    [
        ("1 finger", "2 fingers", "3 fingers", "fist"),
        ("fist", "1 finger", "2 fingers", "3 hands"),
        ("0 cars", "1 car", "2 cars", "3 cars"),
        ("1 star", "2 stars", "3 stars"),
        ("1 euro", "1 cent", "2 dollars"),
        ("0 zero", "1 one", "2 two", "other"),
        (".", ",", ";", '"', "a", "b;"),
    ],
)
def test_labels_that_only_look_numbered_or_empty_stay_as_typed(labels):
    assert read_labels("\n".join(labels).encode()) == labels


def test_a_list_may_count_from_one_and_have_a_spreadsheet_s_empty_cells():
    assert read_labels(b"1 ant\n2 bee\n3 cat") == ("", "ant", "bee", "cat")
    assert read_labels(b"ant;;\n;;\nbee;;") == ("ant", "bee")


def test_gaps_in_the_numbers_stay_and_digits_can_be_labels():
    assert read_labels(b"0 ant\n2 cat") == ("ant", "", "cat")
    assert read_labels(b"7\n8\n9") == ("7", "8", "9")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b" \n", "is empty"),
        (b'{"ant": 0}', "cannot be read"),
        (b"{0: __import__('os')}", "cannot be read"),
        (b'{"99999999999": "ant"}', "numbers from 0 to 99,999"),
        (b"[[" * 50_000, "cannot be read"),
        (b"a" * (MOST_BYTES + 1), "may take 2,097,152 bytes"),
    ],
    ids=range(6),
)
def test_a_bad_list_is_refused(data, cause):
    with pytest.raises(FileFormatError, match=cause):
        read_labels(data)


@pytest.mark.parametrize(("value", "labels"), [("{0: 'a', 1: 'b'}", ("a", "b")), ("a, b", ("a", "b")), ("{", ())])
def test_an_onnx_model_names_its_classes_in_its_metadata(value, labels):
    model = branching_model()
    helper.set_model_props(model, {"author": "nobody", "names": value})
    assert engine.load(model).labels == labels


def test_a_tflite_model_carries_its_labels_in_an_appended_archive():
    file = io.BytesIO(EXAMPLES["mobilenet_int8"].file())
    assert engine.load(file.getvalue()).labels == ()
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("labels.txt", "\n".join(LABELS))
    assert engine.load(file.getvalue()).labels == LABELS


def test_a_real_classifiers_labels(shared_data):
    labels = engine.load(shared_data / "tflite/coral_mobilenet_v2_1.0_224_quant.tflite").labels
    assert (len(labels), labels[2]) == (1001, "goldfish, Carassius auratus")
