"""Commands that list, switch and repair versions, and that export and import vectors."""

from pathlib import Path
from typing import Any

import click

from item2vec import index
from item2vec.cli.options import OrderedGroup, register_command
from item2vec.cli.output import summary, tables
from item2vec.index.core.settings import StoreSettings, VisibilitySettings
from item2vec.index.export.settings import ExportSettings
from item2vec.index.pipeline.requests.options import ListOptions
from item2vec.trainer.core.settings import ImportSettings, InputSettings

commands = OrderedGroup()


@register_command(commands, StoreSettings, tables.print_versions, name="versions")
def list_versions(settings: StoreSettings) -> Any:
    """List the store's versions, newest first."""
    store = index.Store(settings.store)
    return {"current": store.require_live_name(), "versions": store.versions()}


@register_command(commands, StoreSettings, tables.print_live_version, name="rollback")
@click.argument("version", required=False)
@click.option("--hold", is_flag=True, help="Keep new versions from going live until `item2vec release`.")
def roll_back_version(settings: StoreSettings, version: str | None, hold: bool) -> Any:
    """Roll back to VERSION, or to the previous live version."""
    return {"model_version": index.Store(settings.store).rollback(version, hold), "held": hold}


@register_command(commands, StoreSettings, tables.print_live_version, name="release")
def release_hold(settings: StoreSettings) -> Any:
    """Release a hold, and make the newest held version live."""
    return {"model_version": index.Store(settings.store).release(), "held": False}


@register_command(
    commands, StoreSettings, lambda result: tables.print_lines(*result["repaired"] or ["Nothing needed repair."])
)
def repair(settings: StoreSettings) -> Any:
    """Restore the store's stock, rules and state, if their files were lost."""
    from item2vec.index.serving.repair import repair_store

    return {"repaired": repair_store(index.Store(settings.store))}


@register_command(commands, ExportSettings, tables.print_export, ListOptions, name="export")
@click.argument("out", type=click.Path(path_type=Path))
@click.option("--users", metavar="FILE", help="Write a list for each customer in this order export or file of ids.")
def export_model(settings: ExportSettings, out: Path, users: str | None, **parameters: Any) -> Any:
    """Write the vectors, or a table of lists, to OUT."""
    from item2vec.index.export.writer import write_export

    visibility_settings = settings.model_dump(include=set(VisibilitySettings.model_fields))
    recommender = index.Recommender(**visibility_settings)
    user_ids = None if users is None else _read_user_ids(users, settings, recommender)
    exported_count = write_export(recommender.snapshot, out, settings, user_ids, **parameters)
    return {
        "out": str(out),
        "items" if users is None else "users": exported_count,
        "model_version": recommender.version,
    }


def _read_user_ids(file: str, settings: ExportSettings, recommender: "index.Recommender") -> list[str]:
    from item2vec.trainer.ingestion.orders.customers import read_user_ids

    input_options = settings.model_dump(include={"user_column", "encoding", "query", "skip_bad_rows"})
    customers = recommender.snapshot.model.customers
    return read_user_ids(file, InputSettings(**input_options), lambda user_id: customers.find_customer(user_id) >= 0)


@register_command(
    commands, ImportSettings, lambda report: tables.print_lines(summary.describe_outcome(report)), name="import"
)
@click.argument("vectors", type=click.Path(path_type=Path))
def import_word2vec(settings: ImportSettings, vectors: Path) -> Any:
    """Publish the vectors in a word2vec file, text or binary, that was trained with another tool."""
    from item2vec.trainer.jobs.word2vec_import import import_vectors

    return import_vectors(vectors, settings)
