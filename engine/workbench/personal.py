"""What is a person's own, as one value. It is never in a link or a saved file, and all their tabs share it."""

from collections.abc import Collection, Mapping
from typing import Any, Self

from msgspec import Struct, structs

from engine.workbench.chips import Chip, is_own
from engine.workbench.uploads import NO_ID, File

ChipChanges = Mapping[str, tuple[Chip | None, Chip | None]]  # by name: before and after


class Claim(Struct, frozen=True, omit_defaults=True):
    """One owner's hold on a file, under the name that they know it by."""

    file: File
    made_from: str | None = None  # the id of the model that it is a changed copy of
    is_listed: bool = True  # measurements and the text of a long link are not


class TypedText(Struct, frozen=True, omit_defaults=True):
    text: str | None = None
    set_aside: str | None = None  # what was discarded, or what another tab had typed
    made_from: str | None = None  # the id of the model that it started from


class DeclinedTimes(Struct, frozen=True):
    mine: File | None  # the measurements that the person keeps
    theirs: str  # the digest of the newer ones that they were offered


class Personal(Struct, frozen=True, omit_defaults=True):
    claims: dict[str, Claim] = {}  # by the file's id
    chips: dict[str, Chip] = {}  # by name. A set-up has copies of those that it uses
    drafts: dict[str, TypedText] = {}  # see `Draft`
    labels: dict[str, File] = {}  # by the model's name
    declined: DeclinedTimes | None = None
    values: dict[str, Any] = {}  # lessons, the Playground and the like: see `Person.put`

    def replace(self, **fields: Any) -> Self:
        return structs.replace(self, **fields)

    @property
    def uploads(self) -> list[File]:
        return [claim.file for claim in self.claims.values() if claim.is_listed]

    def held(self, file: File) -> File:
        """The reference as this person may use it: to their own file with that content, or else to none."""
        if file.id in self.claims:
            return file
        same = (claim.file.id for claim in self.claims.values() if claim.file.digest == file.digest)
        return structs.replace(file, id=next(same, NO_ID))

    def with_copies(self, file: File) -> list[File]:
        """A file, and the changed copies that were made from it or from them."""
        family = {file.id: file}
        while True:
            copies = {id: claim.file for id, claim in self.claims.items() if claim.made_from in family}
            if copies.keys() <= family.keys():
                return list(family.values())
            family |= copies

    def without(self, ids: Collection[str]) -> Self:
        return self.replace(
            claims={id: claim for id, claim in self.claims.items() if id not in ids},
            drafts={key: draft for key, draft in self.drafts.items() if draft.made_from not in ids},
            labels={model: file for model, file in self.labels.items() if file.id not in ids},
        )

    def chip_changes(self, shown: Mapping[str, Chip], wanted: Mapping[str, Chip | None]) -> ChipChanges:
        """What an edit from `shown` to `wanted` does to the person's chips.

        A namesake from a link or an older tab is not the person's chip, so editing it leaves theirs alone.
        """
        changes = {}
        for name, chip in wanted.items():
            mine = self.chips.get(name)
            if is_own(name) and chip not in (shown.get(name), mine) and mine in (shown.get(name), None):
                changes[name] = (mine, chip)
        return changes

    def with_chips(self, changes: ChipChanges) -> Self:
        """A chip that another tab has changed in the meantime stays as that tab left it."""
        chips: dict[str, Chip | None] = dict(self.chips)
        for name, (before, after) in changes.items():
            if chips.get(name) in (before, None):
                chips[name] = after
        return self.replace(chips={name: chip for name, chip in chips.items() if chip})
