from docs.glossary import PAGE, page
from engine.common.glossary import GLOSSARY


def test_the_page_is_current():
    assert PAGE.read_text(encoding="utf-8") == page(), "Run `python -m docs.glossary`."


def test_each_definition_names_its_term_in_bold_since_a_tooltip_shows_it_without_a_heading():
    assert [term for term, definition in GLOSSARY.items() if f"**{term.lower()}" not in definition.lower()] == []
