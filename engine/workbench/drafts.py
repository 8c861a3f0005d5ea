"""Text that has been typed and not yet applied. It is part of the view, so a reload keeps it."""

import hashlib
from dataclasses import dataclass

from engine.workbench.workspace import Workspace


@dataclass(frozen=True)
class Draft:
    """It belongs to the text that it started from. While an undo has changed that text, the draft is not shown."""

    space: Workspace
    key: str
    applied: str

    @property
    def text(self) -> str:
        base, text = self.space.get(self.key, ("", ""), tuple[str, str])
        return text if base == self._base else self.applied

    @property
    def is_changed(self) -> bool:
        return self.text != self.applied

    def write(self, text: str) -> None:
        self.space.put(self.key, None if text == self.applied else (self._base, text))

    def discard(self) -> None:
        self.space.put(self.key, None)

    @property
    def _base(self) -> str:
        return hashlib.sha256(self.applied.encode(errors="replace")).hexdigest()[:8]
