"""The settings of the `export` command."""

from typing import ClassVar, Literal, get_args

from pydantic import Field

from item2vec.index.core.settings import ExportFormat, InputFormat, VisibilitySettings
from item2vec.index.pipeline.requests.kinds import ExportableKindName


class ExportSettings(VisibilitySettings):
    ignored_values: ClassVar = {"format": get_args(InputFormat)}

    format: ExportFormat = Field(
        "word2vec",
        description="`projector` writes a directory; `neighbours` writes CSV, or Parquet if OUT ends in .parquet.",
    )
    vectors: Literal["similar", "centre", "context"] = Field(
        "similar", description="The unit vectors that `/similar` is based on, or the centre or context matrix."
    )
    lists: ExportableKindName = Field("similar", description="The kind of list that `neighbours` writes.")
    k: int = Field(10, ge=1, le=100, description="The number of entries in each list.")
    escape: bool = Field(
        False, description="In ids, percent-encode % and the characters that the format cannot represent."
    )
    user_column: str | None = Field(None, description="The column of `--users` with the customer id.")
    encoding: str | None = Field(None, description="The encoding of `--users`. Default: detected.")
    query: str | None = Field(None, description="The SQL to run when `--users` is a database URL.")
    skip_bad_rows: bool = Field(False, description="Skip malformed rows of `--users`.")
