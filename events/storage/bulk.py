"""Bulk statements that pass many rows as one JSON value.

One statement then handles any number of rows, and SQLite processes them without the GIL, which it would otherwise
release and reacquire for each row.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import orjson
from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    Executable,
    Select,
    Subquery,
    Table,
    Text,
    bindparam,
    cast,
    literal_column,
    select,
    true,
)
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement

SelectQuery = Select[*tuple[Any, ...]]


def _define_sql_function(**templates: str) -> Any:
    """Define an SQL function from a template per dialect. `{all}` expands to all the arguments."""

    class Function(FunctionElement[Any]):
        inherit_cache = True
        name = "json"

    @compiles(Function)
    def compile_function(function: Function, compiler: Any, **options: Any) -> str:
        arguments = [compiler.process(clause, **options) for clause in function.clauses]
        return templates[compiler.dialect.name].format(*arguments, all=", ".join(arguments))

    return Function


_json_elements = _define_sql_function(sqlite="json_each({0})", postgresql="jsonb_array_elements(CAST({0} AS jsonb))")
_json_element = _define_sql_function(sqlite="json_extract({0}, '$[{1}]')", postgresql="({0} ->> {1})")
_json_array = _define_sql_function(sqlite="json_array({all})", postgresql="json_build_array({all})")
_json_aggregate = _define_sql_function(sqlite="json_group_array({0})", postgresql="coalesce(json_agg({0}), '[]')")
_json_nested = _define_sql_function(sqlite="json({0})", postgresql="{0}")


def define_input_table(**columns: Any) -> Subquery:
    """Define a subquery over the `rows` argument of `execute_statement` or `fetch_rows`. `columns` gives its types."""
    value = _json_elements(bindparam("rows", type_=Text)).table_valued("value").c.value
    fields = [
        cast(_json_element(value, literal_column(str(index))), column_type).label(name)
        for index, (name, column_type) in enumerate(columns.items())
    ]
    return select(*fields).subquery()


KEY_INPUT = define_input_table(key=BigInteger)  # for `rows` that each consist of one key
INPUT_KEYS = select(KEY_INPUT.c.key)


def _aggregate_rows(query: SelectQuery) -> SelectQuery:
    return select(_json_aggregate(_json_array(*query.subquery().c)))


def build_json_query(query: SelectQuery) -> SelectQuery:
    """Wrap `query` for `fetch_rows`. The order of its rows is not preserved."""
    return select(cast(_aggregate_rows(query).scalar_subquery(), Text))


def build_correlated_query(input_table: Subquery, query: SelectQuery) -> SelectQuery:
    """Build a query for `fetch_rows` that runs `query` for each row of `input_table`, whose columns it may use.

    Each result is `[first input column, matching rows]`.
    """
    matches: ColumnElement[Any] = _json_nested(_aggregate_rows(query.correlate(input_table)).scalar_subquery())
    return select(cast(_json_aggregate(_json_array(input_table.c[0], matches)), Text))


def execute_statement(
    connection: Connection, statement: Executable, rows: Iterable[Sequence[Any]] = (), **values: Any
) -> Any:
    return connection.execute(statement, {"rows": orjson.dumps(list(rows), default=tuple).decode(), **values})


def fetch_rows(
    connection: Connection, query: SelectQuery, rows: Iterable[Sequence[Any]] = (), **values: Any
) -> list[Any]:
    return orjson.loads(execute_statement(connection, query, rows, **values).scalar_one())


def make_inserter(
    table: Table, columns: Sequence[str], summed_columns: Sequence[str] = ()
) -> Callable[[Connection, Sequence[Sequence[Any]]], None]:
    """Return a function that inserts rows. On a key conflict it adds to `summed_columns`, or else skips the row."""

    @functools.cache
    def build_statement(dialect: str) -> Executable:
        input_table = define_input_table(**{name: table.c[name].type for name in columns})
        insert = (sqlite if dialect == "sqlite" else postgresql).insert(table)
        insert = insert.from_select(columns, select(input_table).where(true()))  # SQLite's grammar needs a WHERE here
        if not summed_columns:
            return insert.on_conflict_do_nothing()
        sums = {name: table.c[name] + insert.excluded[name] for name in summed_columns}
        return insert.on_conflict_do_update(index_elements=table.primary_key.columns, set_=sums)

    def insert_rows(connection: Connection, rows: Sequence[Sequence[Any]]) -> None:
        if rows:
            execute_statement(connection, build_statement(connection.dialect.name), rows)

    return insert_rows
