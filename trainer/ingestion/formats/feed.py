"""Reader for XML product feeds in Google Merchant Center's formats: RSS 2.0, RSS 1.0 and Atom."""

from collections.abc import Iterator
from itertools import islice
from xml.etree import ElementTree

import pyarrow as pa

from item2vec.index.catalogue.attributes import LIST_SEPARATOR
from item2vec.index.core.errors import InputError
from item2vec.trainer.ingestion.formats.text import MAX_ROW_LENGTH, READ_BLOCK_SIZE, TextFile, make_row_too_long_error
from item2vec.trainer.ingestion.parsing.tables import SourceTable, make_corrupt_file_error

_PRODUCT_TAGS = ("item", "entry", "product")
_GOOGLE_NAMESPACE = "{http://base.google.com/"
_SINGLE_VALUE_FIELDS = ("id", "title", "description", "link", "image_link", "price", "availability", "item_group_id")
_BATCH_ROWS = 20_000


def is_feed(text: TextFile) -> bool:
    return text.read_prefix().lstrip().startswith(("<?xml", "<!--", "<rss", "<feed", "<rdf:"))


def _get_local_name(element: ElementTree.Element) -> str:
    return element.tag.rpartition("}")[2]


def _parse_record(product: ElementTree.Element) -> dict[str, str]:
    """Return the fields of `product`, joining repeated ones into a list and omitting nested ones such as `shipping`.

    Where a field has a single value, the element in Google's namespace takes precedence.
    """
    fields: dict[str, list[str]] = {}
    for field in sorted(product, key=lambda field: not field.tag.startswith(_GOOGLE_NAMESPACE)):
        name = "description" if _get_local_name(field) == "summary" else _get_local_name(field)
        if len(field) == 0:
            value = (field.text or field.get("href") or "").strip()
            fields.setdefault(name, []).extend([value] if value else [])
    return {
        name: LIST_SEPARATOR.join(values[:1] if name in _SINGLE_VALUE_FIELDS else values)
        for name, values in fields.items()
    }


def _iter_records(text: TextFile) -> Iterator[dict[str, str]]:
    parser: ElementTree.XMLPullParser[ElementTree.Element] = ElementTree.XMLPullParser(["end"])
    with text.open_bytes() as file:
        block, pending_bytes = file.read(READ_BLOCK_SIZE).lstrip(), 0
        while block:
            parser.feed(block)
            pending_bytes += len(block)
            for *_, element in parser.read_events():
                if (
                    isinstance(element, ElementTree.Element)
                    and _get_local_name(element) in _PRODUCT_TAGS
                    and len(element)
                ):
                    yield _parse_record(element)
                    element.clear()
                    pending_bytes = 0
            if pending_bytes > MAX_ROW_LENGTH:
                raise make_row_too_long_error(text.name)
            block = file.read(READ_BLOCK_SIZE)
    parser.close()


def read_feed(text: TextFile) -> SourceTable:
    """Read one row per product. The encoding comes from the XML declaration, not from `text.encoding`."""

    def iter_batches() -> Iterator[pa.Table]:
        records = _iter_records(text)
        try:
            while batch := list(islice(records, _BATCH_ROWS)):
                names = dict.fromkeys(name for record in batch for name in record)
                yield pa.table({name: pa.array([record.get(name) for record in batch], pa.string()) for name in names})
        except ElementTree.ParseError as error:
            raise make_corrupt_file_error(text.name, f"its XML is not valid ({error})") from None
        except (ValueError, LookupError):
            raise InputError(f"{text.name} is XML in an unsupported encoding. Save it as UTF-8.") from None

    return SourceTable.from_batches(text.name, iter_batches())
