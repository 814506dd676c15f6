import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from item2vec.trainer.ingestion.parsing.categorical import CategoricalColumn, dictionary_encode, parse_integer_ids

INTEGER_IDS = st.one_of(st.sampled_from(["", "0", None]), st.integers(1, 30).map(str))
EDGE_CASE_IDS = st.sampled_from(["007", "00", "7.0", "-7", "+7", "0x7", " 7", "٧", "2147483647", "2147483648", "a"])


@given(
    st.lists(
        st.one_of(st.lists(INTEGER_IDS, min_size=1), st.lists(INTEGER_IDS | EDGE_CASE_IDS, min_size=1)), min_size=1
    )
)
def test_integer_encoding_preserves_id_text(batches):
    columns = [pa.array(batch, pa.string()) for batch in batches]
    encoded_batches = [
        dictionary_encode(column) if (numbers := parse_integer_ids(column)) is None else numbers for column in columns
    ]
    merged = CategoricalColumn.from_batches(encoded_batches, null_values=["0"])
    values = merged.values.to_pylist()
    cells = [(cell or "").strip() for batch in batches for cell in batch]
    assert [values[code] if code >= 0 else "" for code in merged.codes] == ["" if id_ == "0" else id_ for id_ in cells]
    assert values == [id_ for id_ in dict.fromkeys(cells) if id_ not in ("", "0")]
