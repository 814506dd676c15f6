"""A store's mutable state: the history of live versions, the active catalogue, and the last training outcome."""

from typing import Literal

from pydantic import BaseModel, Field

from item2vec.index.store.documents import Document

TrainingOutcome = Literal["published", "held", "refused", "failed"]


class Training(BaseModel):
    outcome: TrainingOutcome | None = None
    finished: float = 0  # seconds since 1970
    reason: str | None = None  # why it was refused, or failed


class StoreState(Document):
    """The field names are the keys of state.json."""

    FILE_NAME = "state.json"

    history: list[str] = Field([])  # versions that have been live, oldest first
    rolled_back: list[str] = Field([])
    was_live: str | None = None  # the previous live version, even if the switch was a rollback
    held: bool = False  # during a hold, new versions are published but do not go live
    waiting: str | None = None  # the latest version published during a hold
    reserved: dict[str, str] = Field({})  # versions that are served alongside the live one, by holder
    catalogues: list[str] = Field([])  # the previous catalogue, if any, then the active one
    waiting_catalogues: list[str] | None = None  # what `catalogues` becomes when the waiting version goes live
    dropped_catalogue: str | None = None  # the last active catalogue, while none is active
    expired: list[str] = Field([])  # artifacts to delete once no process has them open

    def get_retained_names(self) -> set[str]:
        versions = [*self.history, self.waiting, *self.reserved.values()]
        catalogues = [*self.catalogues, *(self.waiting_catalogues or []), self.dropped_catalogue]
        return {name for name in versions + catalogues if name}

    def mark_expired(self, names: set[str]) -> None:
        """Mark for deletion those of `names` that are no longer retained."""
        self.expired = sorted(names.union(self.expired) - self.get_retained_names())

    def get_fallback_versions(self, live_name: str | None) -> list[str]:
        """Return the versions that were live before `live_name` and were not rolled back, newest first."""
        earlier_names = self.history[: self.history.index(live_name)] if live_name in self.history else self.history
        return [name for name in reversed(earlier_names) if name not in self.rolled_back]

    def get_version_status(self, name: str, live_name: str | None) -> str:
        if name == live_name:
            return "held" if self.held else "live"
        if name == self.waiting and self.held:
            return "waiting"
        if name in self.rolled_back:
            return "rolled back"
        return "earlier" if name in self.history else "unused"

    def trim_history(self, live_name: str | None, length: int) -> None:
        """Keep `live_name`, the latest `length` versions, and the latest `length` that were not rolled back."""
        rollback_targets = [name for name in self.history if name not in self.rolled_back]
        retained_names = {live_name, *rollback_targets[-length:], *self.history[-length:]}
        self.history = [name for name in self.history if name in retained_names]
        self.rolled_back = [name for name in self.rolled_back if name in retained_names]

    def roll_back(self, target: str, hold: bool) -> None:
        later_names = self.history[self.history.index(target) + 1 :] if target in self.history else []
        self.rolled_back = sorted({*self.rolled_back, *later_names} - {target})
        self.held = self.held or hold

    def release_hold(self) -> str | None:
        """End the hold. Return the waiting version, which must go live, if there is one."""
        self.held = False
        if self.waiting in self.history:
            return None
        if self.waiting_catalogues is not None:
            self.set_catalogues(self.waiting_catalogues)
        return self.waiting

    def get_previous_catalogue(self) -> str | None:
        return self.catalogues[-2] if len(self.catalogues) > 1 else self.dropped_catalogue

    def set_catalogues(self, names: list[str]) -> None:
        if names:
            self.dropped_catalogue = None
        elif self.catalogues:
            self.dropped_catalogue = self.catalogues[-1]
        self.catalogues, self.waiting_catalogues = names, None

    def add_catalogue(self, name: str) -> None:
        if name not in self.catalogues:
            self.set_catalogues([*self.catalogues[-1:], name])

    def relink_catalogue(self, old_name: str, new_name: str) -> None:
        self._set_catalogues_with_version([new_name if name == old_name else name for name in self.catalogues])

    def drop_catalogue(self) -> None:
        self._set_catalogues_with_version([])

    def _set_catalogues_with_version(self, names: list[str]) -> None:
        """Set the catalogues that accompany a new version. During a hold, defer them until that version goes live."""
        if self.held:
            self.waiting_catalogues = names
        else:
            self.set_catalogues(names)
