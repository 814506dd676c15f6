import tracemalloc

from item2vec.index.core.cache import ByteCache


def test_the_size_limit_includes_the_keys():
    cache = ByteCache(2**20)
    tracemalloc.start()
    for start in range(0, 30_000, 300):
        key = tuple((code, code + 1) for code in range(start, start + 300))
        assert cache.put(key, "mask") == cache[key] == "mask"
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 2**20
