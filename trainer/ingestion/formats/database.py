"""Reader for the result of a database query, through SQLAlchemy."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from item2vec.index.core.errors import InputError
from item2vec.trainer.ingestion.formats.typed import to_arrow_column
from item2vec.trainer.ingestion.parsing.tables import BATCH_ROWS, SourceTable, deduplicate_names

# For each backend, a driver package that installs without a compiler, and the URL scheme that selects it.
_DRIVERS = {
    "mysql": ("pymysql", "mysql+pymysql://"),
    "mariadb": ("pymysql", "mariadb+pymysql://"),
    "postgresql": ("'psycopg[binary]'", "postgresql+psycopg://"),
    "mssql": ("pymssql", "mssql+pymssql://"),
    "oracle": ("oracledb", "oracle+oracledb://"),
}


def _make_missing_driver_error(name: str, backend: str, error: Exception) -> InputError:
    remedy = f"Check the URL's scheme, or install SQLAlchemy's dialect for {backend}."
    if backend in _DRIVERS:
        package, scheme = _DRIVERS[backend]
        remedy = f"Run `pip install {package}`, and begin the URL with {scheme}"
    return InputError(f"The {name} needs a driver ({error}). {remedy}")


def read_database(url: str, query: str | None) -> SourceTable:
    """Stream the rows of `query` through a server-side cursor. The table's name and errors omit the password."""
    import sqlalchemy  # slow to import, and rarely needed

    try:
        parsed_url = sqlalchemy.make_url(url.replace("postgres://", "postgresql://", 1))
    except (sqlalchemy.exc.ArgumentError, ValueError):
        raise InputError("The database URL is not valid. Write it as postgresql://user:password@host/name.") from None
    backend = parsed_url.get_backend_name()
    name = f"{backend} database {parsed_url.database}"
    if "@" in f"{parsed_url.host}{parsed_url.database}" and backend != "sqlite":
        raise InputError("The database URL has more than one @. Write an @ in the password as %40.")
    if not query:
        raise InputError(f"--query is required to read the {name}. Give one such as 'SELECT order_id, sku FROM lines'.")
    if backend == "sqlite" and not Path(parsed_url.database or "").is_file():
        raise InputError(f"There is no {name}. Check the path.")

    def iter_batches() -> Iterator[pa.Table]:
        try:
            with sqlalchemy.create_engine(parsed_url, poolclass=sqlalchemy.NullPool).connect() as connection:
                result = connection.execution_options(stream_results=True, no_parameters=True).exec_driver_sql(query)
                header = deduplicate_names(list(result.keys()))
                for rows in result.partitions(BATCH_ROWS // 4):
                    yield pa.table([to_arrow_column(column) for column in zip(*rows, strict=True)], header)
        except (sqlalchemy.exc.NoSuchModuleError, ImportError) as error:
            raise _make_missing_driver_error(name, backend, error) from None
        except sqlalchemy.exc.SQLAlchemyError as error:
            cause = str(getattr(error, "orig", error)).splitlines()[0]
            for password in filter(None, (parsed_url.password, parsed_url.query.get("password"))):
                cause = cause.replace(str(password), "***")
            raise InputError(f"Cannot read the {name}: {cause}. Check the URL, its driver and --query.") from None

    return SourceTable.from_batches(name, iter_batches())
