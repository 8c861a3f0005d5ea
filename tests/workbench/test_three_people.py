"""Three people with two tabs each take random steps. After each, a ledger says what everybody must and may have."""

import random
import re
import zlib
from base64 import urlsafe_b64decode
from collections import Counter
from dataclasses import dataclass, field

import pytest

from engine.workbench import controls, describing, uploads
from engine.workbench.graph_text import graph_draft
from engine.workbench.saved import saved_text
from engine.workbench.second_model import open_second
from engine.workbench.sharing import COMPARED, TWO_MODELS, shared_names
from engine.workbench.sources import ModelSource, from_uploads
from engine.workbench.uploads import MissingFileError, files_in
from engine.workbench.visits import address
from tests.workbench.people import Tab, onnx_file

STEPS = 150
CONTENTS = [onnx_file(number) for number in range(5)]  # few, so that people upload the same files
PAGES = ["Overview", "Compare", "Lessons"]
PRIVATE = re.compile(r"(?:file|answer|typed)-\d+")  # all that somebody made up is spelled so


@dataclass
class Ledger:
    """It follows from the steps alone, and never asks the workbench."""

    tabs: list
    contents: set = field(default_factory=set)  # the files that they own
    words: set = field(default_factory=set)  # the private words that are theirs, or were shared with them
    lessons: dict = field(default_factory=dict)
    chips: set = field(default_factory=set)
    draft: str | None = None


class Classroom:
    def __init__(self, seed):
        self.random, self.count, self.links, self.content_of = random.Random(seed), 0, [], {}
        firsts = [Tab().done() for _ in range(3)]
        self.people = [Ledger([tab, tab.new_tab().done()]) for tab in firsts]

    def word(self, me, kind):
        self.count += 1
        me.words.add(word := f"{kind}-{self.count}")
        return word

    def new_file(self, me):
        name, data = f"{self.word(me, 'file')}.onnx", self.random.choice(CONTENTS)
        self.content_of[name] = data
        me.contents.add(data)
        return {name: data}

    def can(self, step, tab):
        needs = {"forget": tab.names, "open_link": self.links, "undo": tab.space.history.past}
        return bool(needs.get(step, True))

    def upload(self, me, tab):
        controls.open_files(tab.space, self.new_file(me))

    def upload_second(self, me, tab):
        open_second(tab.space, from_uploads(self.new_file(me), tab.space.upload))
        tab.space.put(COMPARED, TWO_MODELS)

    def upload_refused(self, me, tab):
        controls.open_files(tab.space, {f"{self.word(me, 'file')}.onnx": CONTENTS[0][:25]})

    def forget(self, me, tab):
        name = self.random.choice(sorted(tab.names))
        me.contents.remove(self.content_of[name])
        tab.forget(name)

    def share(self, me, tab):
        self.links.append(self.link(me, tab, self.random.choice(PAGES)))

    def link(self, me, tab, page):
        setup = tab.space.setup
        seen = [] if page == "Lessons" else [setup.model]
        if page == "Compare" and tab.space.get(COMPARED, "") == TWO_MODELS and setup.second.model:
            seen.append(setup.second.model)
        names = {model.name for model in seen if model.files}
        readable = {name for name in names if self.content_of[name] in me.contents}
        link = address(tab.space, page, with_tables=True)
        text = zlib.decompress(urlsafe_b64decode(link["setup"] + "==")).decode()
        assert {f"{word}.onnx" for word in PRIVATE.findall(text)} == names
        assert set(shared_names(setup, tab.space.view, page)) == readable
        return link, page, names, readable

    def open_link(self, me, tab):
        link, page, names, readable = self.random.choice(self.links[-4:])
        me.contents |= {self.content_of[name] for name in readable} & self.on_server()
        me.words |= {name.removesuffix(".onnx") for name in names}
        me.tabs[me.tabs.index(tab)] = tab.new_tab(link, page)

    def open_example(self, me, tab):
        controls.open_model(tab.space, ModelSource(example="diamond"))

    def lesson(self, me, tab):
        key = f"lesson {self.random.randrange(4)}"
        me.lessons[key] = self.word(me, "answer")
        tab.space.person.put(key, me.lessons[key])

    def type(self, me, tab):
        self.open_example(me, tab)
        me.draft = self.word(me, "typed")
        graph_draft(tab.done().space).write(me.draft)

    def chip(self, me, tab):
        before = set(tab.space.chips)
        describing.add_chip(tab.space)
        (name,) = set(tab.done().space.chips) - before
        me.chips.add(name)

    def click(self, me, tab):
        tab.space.focus.selection = f"@{self.random.randrange(2)}"

    def undo(self, me, tab):
        if tab.space.history.past[-1].what == "add a chip":
            me.chips -= set(tab.space.setup.chips) - set(tab.space.history.past[-1].setup.chips)
        tab.space.undo()

    def restart(self, me, tab):
        for each in (each for person in self.people for each in person.tabs):
            history = each.done().space.history
            assert each.reload().space.history == history

    def on_server(self):
        return set().union(*(person.contents for person in self.people))

    def check(self, me, tab):
        """It does not run the tab, which may be out of date, as one in the background is."""
        space = tab.space
        own = space.person.own
        assert {file.read() for file in own.uploads} == me.contents
        assert {key: space.person.get(key, "") for key in me.lessons} == me.lessons
        assert own.chips.keys() == me.chips
        assert [draft.text for draft in own.drafts.values()] == ([me.draft] if me.draft else [])
        stored = "".join(path.read_text() for path in space.person.folder.glob("*.json"))
        assert set(PRIVATE.findall(stored + repr((space.history, space.view)))) <= me.words

    def check_drawn(self, me, tab):
        space = tab.done().space
        for file in files_in(space.history):
            try:
                assert file.read() in me.contents
            except MissingFileError:
                assert self.content_of[file.name] not in me.contents
        for page in PAGES:  # the address bar is a link too
            self.link(me, tab, page)
        model = space.setup.model
        assert bool(space.built.problem) == bool(model.files and self.content_of[model.name] not in me.contents)
        assert set(PRIVATE.findall(saved_text(space) + f"{space.error} {space.notice}")) <= me.words


NAMES = ["upload", "upload_second", "upload_refused", "forget", "forget", "share", "open_link", "open_link"]
NAMES += ["open_example", "lesson", "type", "chip", "click", "undo", "undo", "restart"]


def walk(seed, steps, home):
    room, taken = Classroom(seed), Counter()
    for _ in range(steps):
        name, me, position = room.random.choice(NAMES), room.random.choice(room.people), room.random.randrange(2)
        tab = me.tabs[position].done()
        if room.can(name, tab):
            getattr(room, name)(me, tab)
            taken[name] += 1
        room.check_drawn(me, me.tabs[position])
        for person in room.people:
            for tab in person.tabs:
                room.check(person, tab)
        assert {path.read_bytes() for path in uploads.folder().glob("[!.]*")} == room.on_server()
        outside = (path for path in home.rglob("*") if path.is_file() and path.parent.parent.name != "visits")
        assert not [path for path in outside if PRIVATE.search(path.read_bytes().decode("latin-1") + path.name)]
    return taken


@pytest.mark.parametrize("seed", [1, 2])
def test_nobody_loses_what_they_did_not_remove_or_reads_what_was_not_shared(empty_home, seed):
    assert walk(seed, STEPS, empty_home).keys() == set(NAMES)
