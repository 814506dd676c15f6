"""Expands sources (files, directories, globs, URLs, `-`, DataFrames) and opens each by its detected format."""

import fnmatch
import glob
import gzip
import os
import re
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, cast

import pyarrow as pa

from item2vec.index.core.errors import InputError
from item2vec.index.store.backends.bucket import (
    connect_bucket,
    download_object,
    list_object_keys,
    translate_bucket_errors,
)
from item2vec.trainer.core.settings import FileSettings
from item2vec.trainer.ingestion.formats.baskets import iter_table_rows, iter_text_rows, read_baskets, read_lines
from item2vec.trainer.ingestion.formats.database import read_database
from item2vec.trainer.ingestion.formats.delimited import DelimitedReader
from item2vec.trainer.ingestion.formats.dialect import detect_dialect
from item2vec.trainer.ingestion.formats.feed import is_feed, read_feed
from item2vec.trainer.ingestion.formats.json_records import is_json, read_json
from item2vec.trainer.ingestion.formats.text import TextFile
from item2vec.trainer.ingestion.formats.typed import read_dataframe, read_parquet
from item2vec.trainer.ingestion.formats.workbook import read_workbook
from item2vec.trainer.ingestion.parsing.tables import RECORD_COLUMN, BadRowHandler, SourceTable, make_corrupt_file_error

DATA_FILE_PATTERN = re.compile(r"\.(csv|tsv|tab|txt|dat|inter|jsonl?|ndjson|parquet|pq|xls[xmb]?|ods|zip|gz)$", re.I)
OBJECT_STORE_PATTERN = re.compile(r"(s3a?|gs|az|abfss?)://[^/]+")
MAX_ARCHIVE_DEPTH = 3


def _make_natural_sort_key(name: str) -> list[Any]:
    """Return a key that sorts `part-2` before `part-10`."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]


def _filter_data_files(names: list[str], root: str = "") -> list[str]:
    """Return the data files among `names`, sorted, omitting those that are hidden below the directory `root`.

    In a RecBole dataset only the `.inter` files count. XML files count only if there is no other data file.
    """
    visible_names = [
        name for name in names if not re.search(r"(^|/)([._~]|readme|licen[cs]e)", name.removeprefix(root), re.I)
    ]
    data_files = [name for name in visible_names if name.endswith(".inter")] or list(
        filter(DATA_FILE_PATTERN.search, visible_names)
    )
    xml_files = [name for name in visible_names if name.lower().endswith(".xml")]
    return sorted(data_files or xml_files, key=_make_natural_sort_key)


def _list_object_keys(bucket: Any, path: str) -> list[str]:
    """Return the keys for `path`, which is an object, a directory or a glob. Lists only the prefix that is needed."""
    if path and not path.endswith("/"):
        with suppress(FileNotFoundError):
            if bucket.head(path)["size"]:  # some servers represent a directory as an empty object
                return [path]
    path = path.rstrip("/")
    literal_prefix = re.split(r"[*?[]", path)[0]
    if literal_prefix == path:
        return _filter_data_files(list_object_keys(bucket, path), path)
    keys = list_object_keys(bucket, literal_prefix.rpartition("/")[0])
    matches = [key for key in keys if fnmatch.fnmatchcase(key, path)]
    return sorted(matches, key=_make_natural_sort_key) or _filter_data_files(
        [key for key in keys if key.startswith(path + "/")], path
    )


def expand_sources(source: Any) -> list[Any]:
    """Expand `source` to a flat list of file paths, URLs and DataFrames. Raises `InputError` if nothing matches."""
    if isinstance(source, list | tuple):
        return [expanded for member in source for expanded in expand_sources(member)]
    if not isinstance(source, str | os.PathLike):
        if not hasattr(source, "columns"):
            raise InputError(f"Cannot read events from a {type(source).__name__}. Give a path or a DataFrame.")
        return [source]
    name = os.fspath(source)
    if bucket := OBJECT_STORE_PATTERN.match(name):
        with translate_bucket_errors(bucket[0]):
            keys = _list_object_keys(connect_bucket(bucket[0]), name[bucket.end() + 1 :])
        paths = [f"{bucket[0]}/{key}" for key in keys]
    elif "://" in name or name == "-":
        return [name]
    elif (path := Path(name).expanduser()).is_dir():
        paths = _filter_data_files(
            [str(child) for child in path.absolute().rglob("*") if child.is_file()], str(path.absolute())
        )
    else:
        paths = [str(path)] if path.exists() else sorted(glob.glob(str(path)), key=_make_natural_sort_key)  # noqa: PTH207
    if not paths:
        raise InputError(f"There is no file at {name}, or no data file in it. Check the path.")
    return paths


@contextmanager
def translate_read_errors(name: str) -> Iterator[None]:
    """Convert I/O, decompression and decoding errors to an `InputError` that names the source."""
    try:
        yield
    except (EOFError, gzip.BadGzipFile, zlib.error, zipfile.BadZipFile) as error:
        raise make_corrupt_file_error(name, str(error)) from None
    except UnicodeError:
        raise InputError(
            f"{name} has bytes that are not valid in its text encoding. Save it as UTF-8, or give --encoding."
        ) from None
    except (OSError, pa.ArrowException) as error:
        reason = getattr(error, "strerror", None) or str(error).splitlines()[0]
        raise InputError(f"Cannot read {name}: {reason}. Check the file and its permissions.") from None


def describe_source(source: Any) -> str:
    """Return a name for messages. It is never a database URL, which may contain a password."""
    if not isinstance(source, str):
        return "the DataFrame"
    if source == "-":
        return "standard input"
    return "the database" if _is_database_url(source) else source


def _is_database_url(source: str) -> bool:
    return "://" in source and not OBJECT_STORE_PATTERN.match(source)


def open_tables(source: Any, settings: FileSettings, bad_rows: BadRowHandler) -> Iterator[SourceTable]:
    """Yield the tables of one result of `expand_sources`. Each is valid only until the next is requested."""
    if not isinstance(source, str):
        yield _apply_format_option(read_dataframe(source), settings)
    elif _is_database_url(source):
        yield _apply_format_option(read_database(source, settings.query), settings)
    else:
        with ExitStack() as stack:
            path = Path(source)
            if not path.is_file():  # a pipe or a remote object: readers must be able to reopen their input
                path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "input"
                _copy_to_file(source, path)
            yield from _open_by_content(describe_source(source), lambda: path.open("rb"), settings, bad_rows, 0)


def _copy_to_file(source: str, path: Path) -> None:
    if bucket := OBJECT_STORE_PATTERN.match(source):
        with translate_bucket_errors(source):
            download_object(connect_bucket(bucket[0]), source[bucket.end() + 1 :], path)
        return
    with path.open("wb") as output, ExitStack() as stack:
        shutil.copyfileobj(sys.stdin.buffer if source == "-" else stack.enter_context(Path(source).open("rb")), output)


def _open_by_content(
    name: str, open_bytes: Callable[[], IO[bytes]], settings: FileSettings, bad_rows: BadRowHandler, depth: int
) -> Iterator[SourceTable]:
    """Detect the format from the file's magic number and yield its tables. `depth` counts the enclosing archives."""
    if depth > MAX_ARCHIVE_DEPTH:
        raise InputError(f"{name} has archives nested more than {MAX_ARCHIVE_DEPTH} levels deep. Extract it first.")
    with open_bytes() as file:
        magic = file.read(4)
        file.seek(0)
        if magic.startswith(b"\x1f\x8b"):  # gzip
            yield from _open_by_content(name, lambda: _open_gzip(open_bytes()), settings, bad_rows, depth + 1)
        elif magic == b"PAR1":  # Parquet
            yield _apply_format_option(read_parquet(name, file), settings)
        elif magic == b"\xd0\xcf\x11\xe0":  # OLE2, the container of .xls
            yield read_workbook(name, file, settings)
        elif magic == b"PK\x03\x04":  # zip, also the container of .xlsx and .ods
            archive = zipfile.ZipFile(file)
            if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):
                file.seek(0)
                yield read_workbook(name, file, settings)
                return
            for member in _filter_data_files(archive.namelist()):
                if archive.getinfo(member).flag_bits & 1:  # the encryption bit
                    raise InputError(f"{name} is encrypted with a password. Extract it first.")
                yield from _open_by_content(
                    f"{name}/{member}", partial(archive.open, member), settings, bad_rows, depth + 1
                )
        else:
            yield _open_text_table(TextFile.from_opener(name, open_bytes, settings.encoding), settings, bad_rows)


def _open_gzip(file: IO[bytes]) -> IO[bytes]:
    gzip_file: Any = gzip.GzipFile(fileobj=file)
    gzip_file.myfileobj = file  # makes `close` close the underlying file too
    return cast(IO[bytes], gzip_file)


def _apply_format_option(table: SourceTable, settings: FileSettings) -> SourceTable:
    """Apply `--format baskets` to a parsed `table`, unless nested lists of items have already defined its baskets."""
    if settings.format == "baskets" and RECORD_COLUMN not in table.sample.column_names:
        return read_baskets(table.name, iter_table_rows(table), settings)
    return table


def _open_text_table(text: TextFile, settings: FileSettings, bad_rows: BadRowHandler) -> SourceTable:
    if settings.format == "lines":
        return read_lines(text)
    if is_feed(text):
        return read_feed(text)
    if is_json(text):
        return _apply_format_option(read_json(text, bad_rows), settings)
    if settings.format == "baskets":
        return read_baskets(text.name, iter_text_rows(text), settings)
    return DelimitedReader(text, detect_dialect(text, settings), bad_rows).to_source_table()
