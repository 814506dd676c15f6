"""Generates click options from pydantic models, so that each setting is declared once."""

import functools
import json
from collections.abc import Callable, Iterable
from typing import Any, Literal, get_args, get_origin

import click
from pydantic import BaseModel, SecretStr
from pydantic.fields import FieldInfo

from item2vec.app.core.settings import ServeSettings
from item2vec.index.core.errors import InputError
from item2vec.index.core.settings import Settings, format_option_name, read_config
from item2vec.index.export.settings import ExportSettings
from item2vec.trainer.core.settings import EvaluateSettings, ImportSettings, TrainSettings, TuneSettings

SETTINGS_MODELS = (TrainSettings, EvaluateSettings, TuneSettings, ServeSettings, ExportSettings, ImportSettings)
_CUSTOM_FLAGS = {"k": ["-k", "--k"], "user_id": ["--user", "--user-id"]}
_METAVARS = {int: "N", float: "X"}


class OrderedGroup(click.Group):
    """A group whose help lists commands in registration order, without truncating their first sentence."""

    def list_commands(self, context: click.Context) -> list[str]:
        return list(self.commands)

    def format_commands(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(
                [(name, command.get_short_help_str(limit=200)) for name, command in self.commands.items()]
            )


def to_kwargs(settings: Settings) -> dict[str, Any]:
    """Return the explicitly set fields of `settings` as keyword arguments."""
    return {name: getattr(settings, name) for name in settings.model_fields_set}


def _flatten_annotation(annotation: Any) -> list[Any]:
    """Return `annotation` and all of its type arguments, recursively."""
    return [annotation, *(nested for argument in get_args(annotation) for nested in _flatten_annotation(argument))]


def is_secret(field: FieldInfo) -> bool:
    return SecretStr in _flatten_annotation(field.annotation)


def _build_option(name: str, field: FieldInfo) -> click.Option:
    types, flag = _flatten_annotation(field.annotation), format_option_name(name)
    help_text, default = field.description or "", field.get_default(call_default_factory=True)
    if field.annotation is bool:
        return click.Option(
            [f"{flag}/--no-{flag[2:]}" if default else flag, name], is_flag=True, default=None, help=help_text
        )
    choices = [choice for type_ in types if get_origin(type_) is Literal for choice in get_args(type_)]
    metavar = "|".join(choices) or next((_METAVARS[type_] for type_ in _METAVARS if type_ in types), "TEXT")
    is_repeatable = get_origin(field.annotation) is list
    if is_repeatable:
        help_text += " Repeatable."
    if default not in (None, []):
        help_text += f" Default: {', '.join(default) if is_repeatable else default}."
    return click.Option(
        [*_CUSTOM_FLAGS.get(name, [flag]), name], multiple=is_repeatable, metavar=metavar, help=help_text
    )


def _load_config(path: str | None) -> dict[str, Any]:
    """Read the TOML file at `path`, if there is one.

    All commands share one file, so `InputError` is raised only for a key that no command accepts.
    """
    values = read_config(path) if path else {}
    if unknown_keys := values.keys() - {name for model in SETTINGS_MODELS for name in model.model_fields}:
        raise InputError(f"{path} has the unknown key {min(unknown_keys)!r}. Keys must be option names; see --help.")
    return values


def _pop_option_values(arguments: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """Remove `names` from click's `arguments`, and return the values of those that were on the command line."""
    values = {name: arguments.pop(name) for name in names}
    return {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in values.items()
        if value not in (None, ())
    }


def register_command(
    group: click.Group,
    settings_class: type[Settings],
    print_result: Callable[[Any], None] | None,
    parameter_model: type[BaseModel] | None = None,
    name: str | None = None,
) -> Callable[[Callable[..., Any]], click.Command]:
    """Return a decorator that adds a function to `group` as a command.

    Args:
        group: The group to add the command to.
        settings_class: Each field becomes an option. The function's first argument is the loaded instance.
        print_result: Prints the function's result, unless that is None or `--json` is set.
        parameter_model: Each field becomes an option, which is passed as a keyword argument if it is set.
        name: The command's name. It defaults to the function's name.
    """
    # Secrets get no option, because `ps` would expose the value.
    setting_fields = {name: field for name, field in settings_class.model_fields.items() if not is_secret(field)}

    def decorate(function: Callable[..., Any]) -> click.Command:
        declared_names = {*setting_fields, *(argument.name for argument in getattr(function, "__click_params__", ()))}
        model_fields = parameter_model.model_fields if parameter_model else {}
        parameter_fields = {name: field for name, field in model_fields.items() if name not in declared_names}

        @functools.wraps(function)
        def run_command(config: str | None, as_json: bool, **arguments: Any) -> None:
            settings = settings_class.load(_load_config(config), **_pop_option_values(arguments, setting_fields))
            parameters = _pop_option_values(arguments, parameter_fields)
            result = function(settings, **arguments, **parameters)
            if result is not None and as_json:
                click.echo(json.dumps(result, ensure_ascii=False, default=str))
            elif result is not None and print_result:
                print_result(result)

        command = group.command(name)(run_command)
        command.params += [_build_option(name, field) for name, field in (parameter_fields | setting_fields).items()]
        if "store" not in setting_fields:  # accepted and ignored, so that a script can pass it to every command
            command.params.append(click.Option(["--store"], hidden=True, expose_value=False))
        command.params += [
            click.Option(["--config"], metavar="FILE", envvar="ITEM2VEC_CONFIG", help="A TOML file of settings."),
            click.Option(["--json", "as_json"], is_flag=True, help="Print the result as one JSON document."),
        ]
        return command

    return decorate
