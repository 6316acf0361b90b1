import pytest
from support.damage import zero_the_middle

import stoker


@pytest.mark.parametrize("mmap", [True, False])
@pytest.mark.parametrize("sealed", [True, False])
def test_zeros_in_the_weight_cache_are_noticed(generated, tmp_path, monkeypatch, mmap, sealed):
    def tokens(**options):
        return stoker.load(generated, **options).generate([1, 2], 8, temperature=0).tokens

    expected = tokens()
    monkeypatch.setattr("stoker.system.storage.home", lambda: tmp_path)
    assert tokens(weight_cache=True, mmap=False) == expected
    (cache,) = tmp_path.glob("weights/*.panels")
    whole = zero_the_middle(cache)
    if not sealed:
        cache.with_name(f"{cache.name}.seal").unlink()
    assert tokens(weight_cache=True, mmap=mmap) == expected
    assert cache.read_bytes() == whole
