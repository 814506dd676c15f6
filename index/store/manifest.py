"""The metadata of a version or a catalogue. Users see it as JSON at `/model`, and from `train` and `versions`.

The field names are stored. Older artifacts lack a new field, so it needs a default or a step in `migrations.py`.
"""

from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field


class ManifestRecord(BaseModel):
    """Allows extra fields, so a value that is only displayed need not be declared."""

    model_config = ConfigDict(extra="allow", validate_assignment=True, defer_build=True)

    def to_json(self) -> dict[str, Any]:
        """Return the fields that were set explicitly, omitting defaults."""
        return self.model_dump(mode="json", exclude_unset=True)


class TrainingParameters(ManifestRecord):
    """The settings with which the vectors were trained. Imported vectors have only the first three."""

    model: str
    loss: str | None
    dim: int
    sentences: str | None = None
    window: int | None = None
    negatives: int | None = None
    noise_exponent: float | None = None
    subsample: float | None = None
    min_count: int | None = None
    seed: int | None = None
    epochs: int | None = None
    learning_rate: float | None = None


class DataSummary(ManifestRecord):
    """A summary of the training data. The rest of the ingestion report is stored as extra fields."""

    inputs: list[str]
    items: int
    events: int
    orders: int
    newest_event: float | None  # seconds since 1970
    order: Literal["set", "sequence"] = "set"
    by_customer: bool = False  # each sentence holds all of one customer's purchases
    trained_items: int | None = None


class LossHistory(ManifestRecord):
    epochs: int
    untrained_loss: float
    loss: list[tuple[float, float]]  # (fraction of the training completed, loss at that point)


class MetricEstimate(ManifestRecord):
    value: float
    margin: float  # half the width of the 95% confidence interval

    @property
    def lower_bound(self) -> float:
        return self.value - self.margin

    @property
    def upper_bound(self) -> float:
        return self.value + self.margin


class QualityMetrics(ManifestRecord):
    """Hit rates at 10 on held-out orders."""

    cases: int
    hit_rate: MetricEstimate
    best_sellers: MetricEstimate
    lead: MetricEstimate
    by_sales: list[dict[str, Any]] = Field([])  # for one-item queries, grouped by that item's sales count


class FlagColumn(ManifestRecord):
    """A column that determines availability."""

    attribute: str
    role: str  # a key of `columns` in catalogue/availability.toml
    codes: dict[str, bool] = Field({})  # numbers that have a fixed meaning in the shop system


class CatalogueManifest(ManifestRecord):
    """The counts are computed when the catalogue is linked to a version."""

    id: str  # identifies the content; linking to a version does not change it
    columns: dict[str, str] = Field({})  # the latest source column of the title, the category and so on
    flag_columns: list[FlagColumn] = Field([])  # from its file and from earlier files
    left_out: dict[str, int] = Field({})  # counts of skipped rows, by reason
    products: int = 0
    available: int = 0
    unsold: int = 0
    sold_but_not_listed: int = 0
    likeness_for: str | None = None  # the version for which its similarity parts (`alike_*`) were fitted, if any


class VersionManifest(ManifestRecord):
    created: str  # in ISO 8601
    settings: TrainingParameters
    data: DataSummary
    training: LossHistory | None = None
    index: dict[str, Any]  # the FAISS index's type and measured recall
    ranker: Literal["fixed", "fitted"] | None
    quality: QualityMetrics | None
    catalogue: CatalogueManifest | None = None  # the active catalogue at publication
    column_worths: dict[str, float] = Field({})  # the nonzero attribute weights of the similarity model
    warm_start: str | None = None  # the version that initialized its vectors
    stages: dict[str, dict[str, Any]] = Field({})  # each training stage's seconds and peak memory

    @classmethod
    def from_settings(cls, settings: TrainingParameters, data: DataSummary, index: dict[str, Any]) -> "VersionManifest":
        """Create the manifest of a new version, with no ranker or quality metrics yet."""
        created = datetime.now(UTC).isoformat(timespec="seconds")
        return cls(created=created, settings=settings, data=data, index=index, ranker=None, quality=None)
