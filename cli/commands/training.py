"""Commands that read an export: inspect, train, evaluate and tune."""

import json
import os
import sys
from pathlib import Path
from typing import Any

import click

from item2vec import trainer
from item2vec.cli.options import OrderedGroup, register_command, to_kwargs
from item2vec.cli.output import tables
from item2vec.index.core.errors import InputError
from item2vec.trainer.core.settings import EvaluateSettings, InputSettings, TrainSettings, TuneSettings

EVENTS_ARGUMENT = click.argument("events", nargs=-1, required=True)

commands = OrderedGroup()


@register_command(commands, InputSettings, tables.print_inspection, name="inspect")
@EVENTS_ARGUMENT
@click.option("--print-sentences", is_flag=True, help="Print each sentence as a JSON array of item ids, one per line.")
def inspect_events(settings: InputSettings, events: tuple[str, ...], print_sentences: bool) -> Any:
    """Show how EVENTS is parsed: column roles, counts and dropped rows."""
    from item2vec.trainer.ingestion.catalogue import get_parent_mapping, read_catalogue_option
    from item2vec.trainer.ingestion.orders.reader import read_events

    dataset = read_events(events, settings, get_parent_mapping(read_catalogue_option(settings)))
    if not print_sentences:
        return dataset.report
    json_ids = [json.dumps(item_id, ensure_ascii=False).encode() for item_id in dataset.items["item_id"].to_pylist()]
    sentences = (dataset.sentences[i].tolist() for i in range(len(dataset.sentences)))
    sys.stdout.buffer.writelines(b"[%b]\n" % b", ".join(json_ids[row] for row in sentence) for sentence in sentences)
    return None


@register_command(commands, TrainSettings, tables.print_training, name="train")
@click.argument("events", nargs=-1)
@click.option(
    "--report",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="Write the summary, with plots, as one HTML file.",
)
def train_model(settings: TrainSettings, events: tuple[str, ...], report: Path | None) -> Any:
    """Train on EVENTS and publish a version.

    EVENTS are files, directories, glob patterns, s3:// URLs, a database URL, or - for standard input. They are optional
    with --with-events.
    """
    from item2vec.cli.output.progress import show_progress
    from item2vec.cli.output.report import report_on_failure, write_report

    if report and not os.access(report.absolute().parent, os.W_OK):
        raise InputError(f"--report: cannot write in {report.parent}. Create that directory, or choose another.")
    with report_on_failure(report, events), show_progress() as progress:
        result = trainer.train(events, progress=progress, **to_kwargs(settings))
    if report:
        write_report(report, result)
    return result


@register_command(commands, EvaluateSettings, tables.print_evaluation, name="evaluate")
@EVENTS_ARGUMENT
def evaluate_model(settings: EvaluateSettings, events: tuple[str, ...]) -> Any:
    """Hold out the latest orders of EVENTS, and compare the model with baselines on them."""
    from item2vec.cli.output.progress import show_progress

    with show_progress() as progress:
        return trainer.evaluate(events, progress=progress, **to_kwargs(settings))


@register_command(commands, TuneSettings, tables.print_tuning, name="tune")
@EVENTS_ARGUMENT
def tune_hyperparameters(settings: TuneSettings, events: tuple[str, ...]) -> Any:
    """Search for better hyperparameters, and write them to a config file."""
    from item2vec.cli.output.progress import show_progress
    from item2vec.trainer.jobs import tuning

    with show_progress() as progress:
        return tuning.tune_hyperparameters(events, settings, progress)
