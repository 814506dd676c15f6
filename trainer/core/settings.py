"""Settings of the training, evaluation, tuning, catalogue and import jobs."""

import os
from datetime import datetime
from typing import Annotated, Any, ClassVar, Literal, get_args

from pydantic import AfterValidator, BeforeValidator, Field

from item2vec.events.core.settings import LogSettings
from item2vec.index.core.settings import ExportFormat, InputFormat, Settings, StoreSettings


def _format_weight_pairs(weights: Any) -> Any:
    """Convert a dict to a list of `TYPE=WEIGHT` strings. Any other value is returned unchanged."""
    return [f"{name}={weight}" for name, weight in weights.items()] if isinstance(weights, dict) else weights


def _check_weight(pair: str) -> str:
    name, _, weight = pair.rpartition("=")
    if not name or not weight.strip().replace(".", "", 1).isdecimal():
        raise ValueError("expected TYPE=WEIGHT, such as view=0.2")
    return pair


def _check_since(text: str) -> str:
    if not text.removesuffix("d").isdecimal() or not text.endswith("d"):
        try:
            datetime.fromisoformat(text)
        except ValueError:
            raise ValueError("expected a date such as 2026-03-01, or a number of days such as 90d") from None
    return text


class FileSettings(Settings):
    ignored_values: ClassVar = {"format": get_args(ExportFormat)}

    format: InputFormat = Field(
        "auto",
        description="`lines`: a space-separated sentence per line. `baskets`: a basket per row, or a one-hot table.",
    )
    encoding: str | None = Field(None, description="The text encoding, such as cp1250. Default: detected.")
    query: str | None = Field(None, description="The SQL to run when the input is a database URL.")
    skip_bad_rows: bool = Field(False, description="Skip and count malformed rows instead of failing.")
    date_order: Literal["dmy", "mdy"] | None = Field(None, description="How to read a date such as 01/02/2026.")

    @property
    def named_columns(self) -> dict[str, str]:
        """The value of each `--ROLE-column` option that is set, by role: a column's name or number, or `none`."""
        return {name.removesuffix("_column"): value for name, value in self if name.endswith("_column") and value}


class InputSettings(FileSettings):
    item_column: str | None = Field(None, description="The name or number of the product id column.")
    item_separator: str | None = Field(
        None,
        min_length=1,
        description="The separator between items in a cell; `none` for one item per cell. Default: detected.",
    )
    session_column: str | None = Field(None, description="The order or visit id column, or `none`.")
    user_column: str | None = Field(None, description="The customer id column, or `none`.")
    time_column: str | None = Field(None, description="The timestamp column, or `none`.")
    event_column: str | None = Field(None, description="The event type column, or `none`.")
    quantity_column: str | None = Field(None, description="The quantity column, or `none`.")
    status_column: str | None = Field(None, description="The order status column, or `none`.")
    sentences: Literal["session", "user"] = Field("session", description="One sentence per order, or per customer.")
    order: Literal["set", "sequence"] | None = Field(
        None,
        description="Whether item order matters. Default: `sequence` if a sentence's rows differ in time or position.",
    )
    session_gap: float = Field(30, gt=0, description="Minutes of inactivity that end a visit, if there is no order id.")
    event_weight: Annotated[
        list[Annotated[str, AfterValidator(_check_weight)]], BeforeValidator(_format_weight_pairs)
    ] = Field([], description="TYPE=WEIGHT, such as view=0.2; 0 excludes the type.")
    since: Annotated[str, BeforeValidator(str), AfterValidator(_check_since)] | None = Field(
        None, description="Exclude older events: a date, or a number of days before the newest event, such as 90d."
    )
    exclude_item: list[str] = Field([], description="An id to exclude because it is not a product.")
    include_item: list[str] = Field([], description="An id to keep although it looks like postage or a fee.")
    catalog: Annotated[
        Any, AfterValidator(lambda value: os.fspath(value) if isinstance(value, os.PathLike) else value)
    ] = Field(None, description="A product catalogue file: titles, attributes, availability and parents.")


class ModelSettings(InputSettings):
    model: Literal["skipgram", "cbow", "nnlm"] = Field("skipgram", description="The model architecture.")
    loss: Literal["negative", "hierarchical", "softmax"] = Field("negative", description="The loss function.")
    dim: int = Field(64, ge=2, le=1024, description="The number of embedding dimensions.")
    window: int = Field(5, ge=0, le=1000, description="Items on each side of a target; 0: the whole sentence.")
    negatives: int = Field(7, ge=1, le=100, description="Negative samples per positive pair.")
    noise_exponent: float = Field(0.5, ge=-1, le=2, description="Negatives are sampled by item count to this power.")
    subsample: float = Field(1e-3, ge=0, le=1, description="Subsample items more frequent than this; 0: off.")
    min_count: int = Field(1, ge=1, description="Exclude items with fewer occurrences than this.")
    epochs: int | None = Field(None, ge=1, le=100_000, description="Passes over the data. Default: based on its size.")
    learning_rate: float | None = Field(
        None, gt=0, description="The initial learning rate. Default: based on the model and loss."
    )
    threads: int | None = Field(None, ge=1, le=512, description="Default: the cores within the CPU quota.")
    seed: int = Field(0, ge=0, description="With one thread, the same seed gives the same model.")
    vectors_only: bool = Field(False, description="Train only the vectors, without the ranker or its tables.")


class TrainSettings(ModelSettings, LogSettings):
    with_events: bool = Field(False, description="Also train on the event log; the export is then optional.")
    with_keyless_events: bool = Field(False, description="Like --with-events, including unauthenticated events.")
    force: bool = Field(False, description="Publish even if the quality gate rejects the version.")
    warm_start: bool = Field(False, description="Start from the live version's vectors, with fewer epochs.")
    drop_catalog: bool = Field(False, description="Stop using the store's catalogue.")
    keep_versions: int = Field(5, ge=2, description="How many versions to keep.")
    memory_limit: float | None = Field(
        None, gt=0, description="The memory limit in GB. Default: the machine's or container's."
    )
    ray: str | None = Field(None, description="Train on the Ray cluster at this address; `local` starts one.")
    ray_workers: int | None = Field(
        None, ge=1, le=4096, description="The number of Ray workers. Default: one per node."
    )


class EvaluateSettings(ModelSettings):
    holdout: float = Field(0.1, gt=0, le=0.5, description="The fraction of the latest orders to hold out for testing.")
    k: int = Field(10, ge=1, le=100, description="The length of the lists.")
    cases: int = Field(5000, ge=1, description="The maximum number of test cases per task.")
    compare: list[str] = Field([], description="Alternative settings to evaluate, such as 'model=cbow dim=32'.")


class TuneSettings(ModelSettings):
    minutes: float = Field(10, gt=0, description="The time budget in minutes.")
    output: str = Field("item2vec.toml", description="The config file to write. Its other keys are kept.")


class CatalogSettings(FileSettings, StoreSettings):
    ignored_values: ClassVar = {"format": get_args(ExportFormat) + get_args(InputFormat)}

    merge: bool = Field(False, description="The file has only the changed products: keep the others.")
    undo: bool = Field(False, description="Restore the previous catalogue.")
    force: bool = Field(
        False, description="Accept a catalogue that leaves far fewer products for sale, or rescales prices."
    )


class ImportSettings(StoreSettings):
    escape: bool = Field(False, description="Decode percent-encoded ids, as `export --escape` writes them.")
    force: bool = Field(False, description="Replace a live version even if it has a ranker.")
    keep_versions: int = Field(5, ge=2, description="How many versions to keep.")
