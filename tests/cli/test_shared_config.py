"""All commands share one config file, so a value that is valid for one command must not break another."""

from typing import Literal, get_args, get_origin

import pytest

from item2vec import InputError
from item2vec.cli.options import SETTINGS_MODELS
from item2vec.index.export.settings import ExportSettings
from item2vec.trainer.core.settings import CatalogSettings, TrainSettings


def test_a_choice_valid_for_one_command_loads_in_every_command(monkeypatch):
    choices = {
        (name, choice)
        for model in SETTINGS_MODELS
        for name, field in model.model_fields.items()
        if get_origin(field.annotation) is Literal
        for choice in get_args(field.annotation)
    }
    assert {("format", "lines"), ("format", "neighbours")} <= choices
    for name, choice in choices:
        for model in (*SETTINGS_MODELS, CatalogSettings):
            from_file = model.load({name: choice})
            with monkeypatch.context() as patch:
                patch.setenv(f"ITEM2VEC_{name.upper()}", choice)
                assert model.load() == from_file


@pytest.mark.parametrize(
    ("value", "expected_formats"),
    [("lines", ["lines", "word2vec", "auto"]), ("neighbours", ["auto", "neighbours", "auto"])],
)
def test_a_format_applies_only_to_the_commands_that_support_it(value, expected_formats):
    models = (TrainSettings, ExportSettings, CatalogSettings)
    assert [model.load({"format": value}).format for model in models] == expected_formats


def test_an_unknown_format_or_an_unsupported_format_option_is_rejected():
    with pytest.raises(InputError, match="--format"):
        ExportSettings.load({"format": "liens"})
    with pytest.raises(InputError, match="--format"):
        ExportSettings.load(format="lines")
