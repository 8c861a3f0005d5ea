"""The manual is true: its examples run, its links lead somewhere, and its tables agree with the code."""

import ast
import re
import tomllib
from itertools import pairwise

import pytest
import typer

import engine
from engine import cli
from tests import manual
from tests.manual import PAGES, ROOT, USERS_PAGES

COMMANDS = typer.main.get_command(cli.commands).commands
WRITING_OPTIONS = ("--output", "--outputs", "--header", "--markdown")


def each(pages):
    return pytest.mark.parametrize("page", list(pages), ids=lambda page: page.name)


@pytest.fixture
def new_user(empty_home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("engine.backends.fake._functions", {})


def reads_a_missing_file(arguments):
    read = (word for before, word in pairwise(arguments) if before not in WRITING_OPTIONS)
    return any(manual.is_missing_file(part) for word in read for part in word.split(","))


@each(filter(manual.commands, USERS_PAGES))
@pytest.mark.usefixtures("new_user")
def test_the_commands_run_in_the_order_of_their_page(page):
    """One that needs a file of the user's, or that starts a server or a download, is only parsed."""
    for arguments, status in manual.commands(page):
        name, *rest = arguments
        COMMANDS[name].make_context(name, rest)
        if name != "app" and "--install" not in rest and not reads_a_missing_file(arguments):
            with pytest.raises(SystemExit) as exit:
                cli.main(arguments)
            assert exit.value.code == status, arguments


def names(statement, context):
    return {node.id for node in ast.walk(statement) if isinstance(node, ast.Name) and isinstance(node.ctx, context)}


def names_a_missing_file(statement):
    values = (node.value for node in ast.walk(statement) if isinstance(node, ast.Constant))
    return any(isinstance(value, str) and manual.is_missing_file(value) for value in values)


@each(filter(manual.python_examples, USERS_PAGES))
@pytest.mark.usefixtures("new_user")
def test_the_python_examples_run(page):
    """A statement is left out if it names a file of the user's, or uses what such a statement gave."""
    graph = engine.example("diamond")
    plan, inputs = engine.compile(graph, ["numpy"]), engine.random_inputs(graph)
    for example in manual.python_examples(page):
        variables, unknown = {"engine": engine, "graph": graph, "plan": plan, "inputs": inputs}, set()
        for statement in ast.parse(example).body:
            if names_a_missing_file(statement) or names(statement, ast.Load) & unknown:
                unknown |= names(statement, ast.Store)
            else:
                exec(ast.unparse(statement), variables)


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", manual.prose(page)):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in manual.anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_every_source_file_that_the_manual_names_exists():
    paths = {path for page in PAGES for path in re.findall(r"`((?:engine|pages|tests)/[\w./]*)`", manual.read(page))}
    assert [path for path in sorted(paths) if not (ROOT / path).exists()] == []


def test_the_tables_of_options_say_which_commands_take_each():
    text = manual.read(ROOT / "docs" / "command-line.md")
    listed = {
        (command, option)
        for options, commands in re.findall(r"^\| (`--.*?) \| (.*?) \|", text, re.M)
        for option in re.findall(r"--[\w-]+", options)
        for command in commands.split(", ")
    }
    taken = {
        (name, option)
        for name, command in COMMANDS.items()
        for parameter in command.params
        for option in (*parameter.opts, *parameter.secondary_opts)
        if option.startswith("--")
    }
    assert listed == taken
    assert set(re.findall(r"^\| `(\w+)", text.partition("## Options")[0], re.M)) == COMMANDS.keys()


def test_the_drawing_of_the_layers_has_the_rows_that_the_linter_checks():
    rows = re.findall(r"^│(.*?)│", manual.read(ROOT / "docs" / "architecture.md"), re.M)
    contract = tomllib.loads(manual.read(ROOT / "pyproject.toml"))["tool"]["importlinter"]["contracts"][0]
    assert [row.split() for row in rows] == [layer.split(" | ") for layer in contract["layers"]]
