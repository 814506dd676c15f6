import numpy as np
import pandas as pd
import pytest
from gensim.models import KeyedVectors

from item2vec import InputError, QualityError, Recommender, train
from item2vec.index.export.settings import ExportSettings
from item2vec.index.export.writer import write_export
from item2vec.trainer.core.settings import ImportSettings
from item2vec.trainer.jobs.word2vec_import import import_vectors
from tests.support.shops import get_item_ids, make_clustered_orders


def export_store(store, output_path, **settings):
    write_export(Recommender(store).snapshot, output_path, ExportSettings(**settings))
    return output_path


@pytest.mark.parametrize("binary", [False, True])
def test_word2vec_files_round_trip_with_gensim(trained, tmp_path, binary):
    output_path = export_store(trained, tmp_path / "exported", format="word2vec-binary" if binary else "word2vec")
    vectors = KeyedVectors.load_word2vec_format(output_path, binary=binary)
    parts = Recommender(trained).snapshot.model.version.parts
    item_ids = parts.items["item_id"].to_pylist()
    assert [item for item, _ in vectors.most_similar(item_ids[0], topn=5)] == [
        item_ids[n] for n in parts.neighbour_rows[0, :5]
    ]

    gensim_vectors = KeyedVectors(50)
    gensim_vectors.add_vectors([f"wörd/{n}" for n in range(200)], np.random.default_rng(0).normal(1, 2, (200, 50)))
    gensim_vectors.save_word2vec_format(tmp_path / "gensim", binary=binary)
    import_vectors(tmp_path / "gensim", ImportSettings(store=str(tmp_path / "store")))
    served = [
        (item["item_id"], pytest.approx(item["score"], abs=1e-5))
        for item in Recommender(tmp_path / "store").similar("wörd/3")["items"]
    ]
    assert served == gensim_vectors.most_similar("wörd/3")
    with pytest.raises(QualityError, match="no ranker"):
        import_vectors(tmp_path / "gensim", ImportSettings(store=str(trained)))
    (tmp_path / "gensim").write_bytes((tmp_path / "gensim").read_bytes()[:-40])
    with pytest.raises(InputError, match="cut short"):
        import_vectors(tmp_path / "gensim", ImportSettings(store=str(tmp_path / "store")))


def test_exported_tables_match_the_served_lists_and_vectors(store, tmp_path):
    recommender = Recommender(store)
    recommender.set_available({get_item_ids(recommender.bought_together("1001"))[0]: False})
    table = pd.read_csv(
        export_store(store, tmp_path / "n.csv", format="neighbours", lists="bought-together", k=4), dtype=str
    )
    assert table[table.item_id == "1001"].neighbour_id.tolist() == get_item_ids(recommender.bought_together("1001", 4))

    frame = pd.read_parquet(export_store(store, tmp_path / "v.parquet", format="parquet"))
    directory = export_store(store, tmp_path / "projector", format="projector")
    np.testing.assert_allclose(np.loadtxt(directory / "vectors.tsv"), np.stack(frame.vector), atol=1e-7)
    assert pd.read_csv(directory / "metadata.tsv", sep="\t").title.tolist() == frame.title.tolist()
    assert "cost" not in frame


@pytest.mark.parametrize(("prefix", "export_format"), [("50% off ", "word2vec"), ("=cmd", "neighbours")])
def test_an_unsafe_id_is_rejected_or_escaped(tmp_path, prefix, export_format):
    train(make_clustered_orders(prefix=prefix), tmp_path / "store", epochs=2)
    with pytest.raises(InputError, match="--escape"):
        export_store(tmp_path / "store", tmp_path / "out", format=export_format)
    assert not (tmp_path / "out").exists()
    assert (
        prefix not in export_store(tmp_path / "store", tmp_path / "out", format=export_format, escape=True).read_text()
    )
    if export_format == "word2vec":
        import_vectors(tmp_path / "out", ImportSettings(store=str(tmp_path / "imported"), escape=True))
        assert get_item_ids(Recommender(tmp_path / "imported").similar("50% off 1-1")) == get_item_ids(
            Recommender(tmp_path / "store").similar("50% off 1-1")
        )
