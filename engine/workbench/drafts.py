"""Text that has been typed and not yet applied. It is the person's own, so it outlasts a reload, a link and a model."""

import hashlib

from msgspec import structs

from engine.workbench.keys import Changing
from engine.workbench.person import Person
from engine.workbench.personal import Personal, TypedText
from engine.workbench.uploads import File


class Draft(Changing):
    """It belongs to the text that it started from, so each model has its own. Forgetting `made_from` removes it."""

    def __init__(self, person: Person, kind: str, applied: str, made_from: File | None = None) -> None:
        self.applied = applied
        self._person, self._made_from = person, made_from
        self._key = f"{kind} {hashlib.sha256(applied.encode(errors='replace')).hexdigest()[:8]}"
        self._shown = self._typed.text

    @property
    def text(self) -> str:
        return self.applied if self._typed.text is None else self._typed.text

    @property
    def is_changed(self) -> bool:
        return self.text != self.applied

    @property
    def can_restore(self) -> bool:
        return self._typed.set_aside is not None

    def write(self, text: str) -> None:
        """What another tab has typed since this draft was shown is set aside, and not lost."""
        typed = self._typed
        is_unseen = typed.text not in (self._shown, text, None)
        self._keep(text, typed.text if is_unseen else typed.set_aside)

    def discard(self) -> None:
        self._keep(self.applied, self._typed.text or self._typed.set_aside)

    def restore(self) -> None:
        """Swaps the text with the one that was set aside."""
        typed = self._typed
        if typed.set_aside is not None:
            self._keep(typed.set_aside, typed.text)

    def clear(self) -> None:
        """For a draft that has been applied."""
        self.write(self.applied)

    @property
    def _typed(self) -> TypedText:
        return self._person.own.drafts.get(self._key, TypedText())

    def _keep(self, text: str, set_aside: str | None) -> None:
        typed = TypedText(None if text == self.applied else text, set_aside)
        self._shown = typed.text

        def change(own: Personal) -> Personal:
            drafts = {key: draft for key, draft in own.drafts.items() if key != self._key}
            if typed != TypedText():
                drafts[self._key] = structs.replace(typed, made_from=self._made_from.id if self._made_from else None)
            return own.replace(drafts=drafts)

        self._person.update(change)
