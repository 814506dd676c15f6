"""The base of all settings. Options, `ITEM2VEC_*` variables, the TOML file and the docs all come from these models."""

import os
import tomllib
from pathlib import Path
from typing import Any, ClassVar, Literal, Self, get_origin

from pydantic import BaseModel, ConfigDict, Field, SecretStr, ValidationError

from item2vec.index.core.errors import InputError

# The setting `format` applies to both input and export. Its value determines which of them it is for.
InputFormat = Literal["auto", "lines", "baskets"]
ExportFormat = Literal["word2vec", "word2vec-binary", "parquet", "projector", "neighbours"]


def format_option_name(field: str) -> str:
    return "--" + field.replace("_", "-")


def read_config(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Read a TOML file, replacing hyphens in its keys with underscores. Raise `InputError` if it is invalid."""
    try:
        values = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot read the config file {path}: {error}. Correct the file or the --config path."
        ) from None
    return {key.replace("-", "_"): value for key, value in values.items()}


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)
    # By field: values to ignore in an environment variable or the config file, because they are for other commands.
    ignored_values: ClassVar[dict[str, tuple[str, ...]]] = {}

    @classmethod
    def load(cls, config: dict[str, Any] | None = None, /, **arguments: Any) -> Self:
        """Load the settings. Raise `InputError` for an unknown or invalid one.

        In order of precedence, they come from `arguments`, environment variables, `config` and the defaults.
        """
        values = {name: value for name, value in (config or {}).items() if name in cls.model_fields}
        for name, field in cls.model_fields.items():
            if text := os.environ.get(f"ITEM2VEC_{name.upper()}"):
                values[name] = text.split(",") if get_origin(field.annotation) is list else text
        values = {name: value for name, value in values.items() if value not in cls.ignored_values.get(name, ())}
        values |= {name: value for name, value in arguments.items() if value is not None}
        try:
            return cls(**{name: str(value) if isinstance(value, Path) else value for name, value in values.items()})
        except ValidationError as error:
            details = error.errors()[0]
            name = str(details["loc"][0])
            reason = "there is no such setting" if details["type"] == "extra_forbidden" else details["msg"]
            raise InputError(f"{format_option_name(name)}: {reason.removeprefix('Value error, ')}.", name) from None


class StoreSettings(Settings):
    store: str = Field(
        "item2vec-store", min_length=1, description="The store's location: a directory or s3://bucket/path."
    )
    user_secret: SecretStr | None = Field(
        None, description="The key for hashing customer ids. Default: a random key that is saved in the store."
    )


class VisibilitySettings(StoreSettings):
    public_attributes: list[str] = Field(
        ["title", "category", "brand", "price", "url", "image"],
        description="An attribute that callers without an API key can see and filter on.",
    )
