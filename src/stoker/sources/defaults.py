"""The models that are used when none is named. The commands read this without loading NumPy."""

DEFAULT_MODEL = "ibm-granite/granite-4.0-350m"
FORMER_DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"  # batch jobs that it began resume with it
DEFAULT_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
DEFAULT_RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
# A library's documents and questions may be in any language.
LIBRARY_EMBEDDER = "ibm-granite/granite-embedding-107m-multilingual"
LIBRARY_RERANKER = "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1"
LIBRARY_CHECKER = "cross-encoder/nli-MiniLM2-L6-H768"  # whether an English sentence follows from its quote
LIBRARY_READER = "deepset/roberta-base-squad2"  # which words of a passage answer an English question, if any
_FOR_LIBRARIES = (LIBRARY_EMBEDDER, LIBRARY_RERANKER, LIBRARY_CHECKER, LIBRARY_READER)
OTHER_DEFAULTS = (DEFAULT_EMBEDDER, DEFAULT_RERANKER, *_FOR_LIBRARIES)
