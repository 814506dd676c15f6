"""Writes options.md and routes.md from the commands and the OpenAPI schema. `make docs` runs it."""

import json
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import starmap
from pathlib import Path
from typing import Any

import click

from item2vec import create_app
from item2vec.app.core.settings import ServeSettings
from item2vec.cli.main import cli
from item2vec.cli.options import is_secret

GENERATED_NOTICE = "<!-- Written by `make docs`. Change the code, not this page. -->"


def format_table(title: str, columns: list[str], rows: Iterable[Iterable[str]]) -> str:
    lines = [columns, ["---"] * len(columns), *rows]
    return f"## {title}\n\n" + "\n".join(
        "| " + " | ".join(" ".join(cell.replace("|", "\\|").split()) for cell in line) + " |" for line in lines
    )


def iter_commands(group: click.Group, prefix: str = "") -> Iterator[tuple[str, click.Command]]:
    for name, command in group.commands.items():
        yield from (
            iter_commands(command, f"{name} ") if isinstance(command, click.Group) else [(prefix + name, command)]
        )


def options() -> list[str]:
    usages, takers = [], defaultdict(list)
    for name, command in iter_commands(cli):
        context = click.Context(command)
        usages.append([f"`{' '.join([name, *command.collect_usage_pieces(context)[1:]])}`", command.help or ""])
        flags = [parameter for parameter in command.params if isinstance(parameter, click.Option)]
        for record in filter(None, (parameter.get_help_record(context) for parameter in flags)):
            takers[record].append(f"`{name}`")
    groups = defaultdict(list)
    for (flag, meaning), names in sorted(takers.items(), key=lambda each: -len(each[1])):
        title = "Common" if len(names) > len(usages) / 2 else ", ".join(names)
        groups[title].append([f"`{flag}`", meaning])
    secrets = [
        [f"`ITEM2VEC_{name.upper()}`", field.description or ""]
        for name, field in ServeSettings.model_fields.items()
        if is_secret(field)
    ]
    return [
        "# Commands and options",
        "A setting comes from its option, else its variable (`--min-count` is `ITEM2VEC_MIN_COUNT`; commas separate "
        "repeated values), else the `--config` file (`min-count = 2`), else its default. One file serves every "
        "command, and an unknown key is an error. The options of a list or a rule are not settings.",
        "Exit status: 0 done; 2 wrong input or option; 3 refused by the quality gate; 130 Ctrl-C; 1 anything else.",
        format_table("Commands", ["`item2vec`", "what it does"], usages),
        *(format_table(title, ["option", "meaning"], rows) for title, rows in groups.items()),
        format_table("Secrets", ["variable or config key; never an option, which `ps` would show", "meaning"], secrets),
    ]


Schema = dict[str, Any]
BOUND_LABELS = {"minimum": "from", "exclusiveMinimum": "over", "maximum": "to", "maxItems": "of up to"}


def find_schema_references(schema: Any) -> list[str]:
    """The names of the shapes that a part of the OpenAPI document refers to."""
    return re.findall(r"#/components/schemas/(\w+)", json.dumps(schema))


def format_link(name: str) -> str:
    return f"[{name}](#{name.lower()})"


def format_field_row(name: str, schema: Schema) -> list[str]:
    kind = schema.get("anyOf", [schema])[0]
    shape = ", ".join(kind.get("enum", [])) or kind.get("type", "object")
    shape += "".join(f" {words} {kind[key]:g}" for key, words in BOUND_LABELS.items() if key in kind)
    shape += "".join(f" ({format_link(inner)})" for inner in find_schema_references(schema))
    default = str(schema.get("default", "")).lower().replace("[]", "")
    return [f"`{name}`", shape, default, schema.get("description", "")]


def get_query_parameters(route: Schema) -> dict[str, Schema]:
    return {each["name"]: each["schema"] for each in route.get("parameters", []) if each["in"] == "query"}


def filter_shared_fields(fields: dict[str, Schema], shared: dict[str, Schema]) -> dict[str, Schema]:
    """Those that are not just list parameters."""
    if not fields.keys() >= shared.keys():
        return fields
    return {
        name: field
        for name, field in fields.items()
        if name not in shared or field.get("default") != shared[name].get("default")
    }


def format_route_row(method: str, path: str, route: Schema, shared: dict[str, Schema]) -> list[str]:
    query = get_query_parameters(route)
    takes = ["the list parameters"] if query.keys() >= shared.keys() else []
    takes += [f"`{name}`" for name in filter_shared_fields(query, shared)]
    takes += map(format_link, find_schema_references(route.get("requestBody", {}))[:1])
    key = ""
    if "security" in route and {} not in route["security"]:
        key = "admin" if path.startswith("/admin") else "monitor"
    return [f"`{method.upper()} {path}`", route["description"], ", ".join(takes), key]


def routes() -> list[str]:
    with tempfile.TemporaryDirectory() as empty:
        document = create_app(empty).openapi()
    shapes, paths = document["components"]["schemas"], document["paths"]
    shared = get_query_parameters(paths["/popular"]["get"])
    every = [(method, path, route) for path, methods in paths.items() for method, route in methods.items()]
    bodies = find_schema_references([route.get("requestBody") for _, _, route in every])
    for name in bodies:
        bodies += [inner for inner in find_schema_references(shapes[name]) if inner not in bodies]
    fields = {"List parameters": shared} | {
        name: filter_shared_fields(shapes[name]["properties"], shared) for name in sorted(bodies)
    }
    with_options = [f"`{name}`" for name in sorted(set(bodies)) if shapes[name]["properties"].keys() >= shared.keys()]
    return [
        "# HTTP routes",
        "[The frontend page](frontend.md) shows them in use. A running service has the full schema at `/docs` and "
        "`/openapi.json`. An array in a query is a repeated parameter. These bodies also take the list parameters: "
        f"{', '.join(with_options)}.",
        format_table(
            "Routes", ["route", "answers", "takes", "key"], (format_route_row(*each, shared) for each in every)
        ),
        *(
            format_table(title, ["name", "type", "default", "meaning"], starmap(format_field_row, its.items()))
            for title, its in fields.items()
        ),
    ]


def render_pages() -> dict[Path, str]:
    return {
        Path(__file__).with_name(f"{page.__name__}.md"): "\n\n".join([GENERATED_NOTICE, *page()]) + "\n"
        for page in (options, routes)
    }


if __name__ == "__main__":
    for file, text in render_pages().items():
        file.write_text(text)
