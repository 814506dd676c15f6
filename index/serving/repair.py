"""Restore a store's mutable files after they were lost or corrupted."""

from item2vec.index.catalogue.changes.storage import ChangeStore
from item2vec.index.core.errors import NoModelError
from item2vec.index.rules.overrides import Overrides
from item2vec.index.store.contents import Catalogue
from item2vec.index.store.state import StoreState
from item2vec.index.store.store import CURRENT_FILE, Store, parse_version_name

REBUILD_MESSAGES = {
    StoreState.FILE_NAME: "had no spare copy, and was rebuilt from the directory listing: "
    "the newest catalogue is active, and there is no hold",
    Overrides.FILE_NAME: "had no spare copy, and is now empty. If there were stock changes or rules, set them again",
}


def repair_store(store: Store) -> list[str]:
    """Repair each missing or corrupt file, and return a message for each. Intact files are not changed."""
    version_names = store.list_names()
    if not version_names:
        raise NoModelError(f"There are no versions in {store.location}. Restore it from a backup, or check --store.")
    live_name = store.get_live_name()

    def rebuild_state() -> StoreState:
        history = [name for name in version_names if live_name is None or name <= live_name]
        return StoreState(history=history, catalogues=store.list_names(Catalogue)[-2:])

    outcomes = {
        StoreState.FILE_NAME: store.documents.repair_document(StoreState, rebuild_state),
        Overrides.FILE_NAME: store.documents.repair_document(Overrides, Overrides),
    }
    messages = [
        f"{file_name} {REBUILD_MESSAGES[file_name] if outcome == 'rebuilt' else 'was restored from its spare'}."
        for file_name, outcome in outcomes.items()
        if outcome
    ]
    if live_name is None:
        messages.append(f"{CURRENT_FILE} now names the version {_restore_live_version(store, version_names)}.")
    if table_message := ChangeStore(store).repair_table():
        messages.append(table_message)
    return messages


def _restore_live_version(store: Store, version_names: list[str]) -> str:
    """Make live the newest version that is neither rolled back nor waiting during a hold, and return its name."""
    state = store.read_state()
    candidates = [
        name for name in version_names if state.get_version_status(name, None) not in ("rolled back", "waiting")
    ]
    chosen_name = (candidates or version_names)[-1]
    store.backend.update_file(
        CURRENT_FILE, lambda current: None if parse_version_name(current) else f"{chosen_name}\n".encode()
    )
    return chosen_name
