"""The settings in a GGUF file that Stoker follows and llama.cpp (commit f5e6915) does not."""

from stoker.errors import warn
from stoker.families import DECODERS
from stoker.files.gguf import GGUFFile
from stoker.models.reading.keys import Keys


def warn_of_ignored_settings(file: GGUFFile) -> None:
    """For a file that Stoker runs."""
    keys = Keys(file)
    if ignored := list(DECODERS[keys.family].ignored_by_llama_cpp(keys)):
        warn(
            f"llama.cpp ignores this model's {' and '.join(ignored)}, so there it can give other answers. "
            "Stoker runs it as it was trained."
        )
