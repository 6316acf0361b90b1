import hashlib

from stoker.library.terms import terms_of

# Of OpenCC 1.4.2's tw2s, in C++, for each character in turn. Stored libraries hold terms made with it.
STORED = "0e823a134c80b075e00d34d4ccbe3c339527150d9f859eb0ca9134648f13a84a"
HAN = [*range(0x3400, 0x4DB6), *range(0x4E00, 0x9FA6), *range(0x20000, 0x2A6D7)]


def test_characters_fold_as_in_stored_libraries():
    """If a new OpenCC fails this, raise TERMS_VERSION."""
    folded = "".join(terms_of(".".join(map(chr, HAN))))
    assert hashlib.sha256(folded.encode()).hexdigest() == STORED
