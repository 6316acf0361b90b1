"""The GGUF models among the files of a folder or a repository, known by their names alone."""

import re
from collections.abc import Collection

from stoker.files.shards import ShardName
from stoker.frozen import frozen

_OTHER_SPELLINGS = {"FP16": "F16", "FP32": "F32"}
_TYPE = re.compile(r"(?<![A-Z0-9])(UD-)?([IT]?Q[0-9](?:_[A-Z0-9]+)*|B?F16|F32|[MN][XV]FP4)(?![A-Z0-9])")
_HEADS = r"MTP|DFLASH|DSPARK|EAGLE[0-9]"  # which guess tokens for a model, and cannot run without it
_NEVER = re.compile(rf"(^|/)(\.|({_HEADS})[-_./])|MMPROJ[^/]*$")
# A whole model may be named for the head that it includes, or for the adapter that was merged into it.
_DOUBTFUL = re.compile(rf"(?<![A-Z0-9])({_HEADS}|EAGLE|DRAFT(ER)?|LORA|ADAPTERS?)(?![A-Z0-9])")
_NO_NAME = re.compile(r"MMPROJ|MODEL|GGUF|[^A-Z0-9]")


@frozen
class Listed:
    """One file, or all the shards that its name calls for."""

    files: list[str]
    type_name: str | None
    tag: str | None
    """The type as it is published: with unsloth's UD- before it."""
    stem: str
    """What the types of one model have in common."""

    @property
    def name(self) -> str:
        return base_name(self.files[0])

    def is_variant_of(self, other: "Listed") -> bool:
        """As m-Q8_0-hip-optimized.gguf is of m-Q8_0.gguf."""
        plain = f"{other.stem}-{other.tag}-"
        return self.tag == other.tag and self.stem != other.stem and normal(self.name).startswith(plain)

    def has_word(self, word: str) -> bool:
        """As llama.cpp finds a tag in a path."""
        return bool(re.search(rf"(^|[-./]){re.escape(word)}[-./]", normal(self.files[0])))


def gguf_files(names: Collection[str]) -> list[Listed]:
    """Models or not. Those at the top come first."""
    found: list[Listed] = []
    seen: set[str] = set()
    for name in sorted(names, key=lambda name: (name.count("/"), bool(ShardName.parse(name)), name)):
        if name.lower().endswith(".gguf") and name not in seen:
            found.append(_listed(name))
            seen.update(found[-1].files)
    return found


def gguf_models(names: Collection[str]) -> list[Listed]:
    """Without projectors, importance matrices, draft heads and adapters."""
    possible = [each for each in gguf_files(names) if not _is_side_file(each)]
    return [each for each in possible if not _DOUBTFUL.search(normal(each.files[0]))] or possible


def projectors_for(model: str, names: Collection[str]) -> list[str]:
    """llama.cpp's files of vision towers: those named after it, then those with no name.

    Beside one model alone, any will do.
    A model in floats gets one in floats. Any other gets Q8_0, which is half as large.
    """
    if not (own := next(iter(gguf_files([model])), None)):
        return []
    is_alone = len({each.stem for each in gguf_models(names)}) <= 1
    floats: tuple[str | None, ...] = ("F16", "BF16", "F32")
    best = [*floats, "Q8_0"] if own.type_name in floats else ["Q8_0", *floats]
    ranked = []
    for each in (each for each in gguf_files(names) if re.match(r"(?!\.).*MMPROJ", normal(each.name))):
        stem, wanted = _NO_NAME.sub("", each.stem), _NO_NAME.sub("", own.stem)
        if wanted.startswith(stem) or is_alone:
            closeness = len(stem) if wanted.startswith(stem) else -1
            ranked.append((-closeness, [*best, each.type_name].index(each.type_name), each.files[0]))
    return [name for *_, name in sorted(ranked)]


def is_type(word: str) -> bool:
    return (found := _TYPE.fullmatch(word)) is not None and not found[1]


def base_name(name: str) -> str:
    return name.rpartition("/")[2]


def normal(text: str) -> str:
    text = text.upper()
    for spelling, usual in _OTHER_SPELLINGS.items():
        text = text.replace(spelling, usual)
    return text


def _listed(name: str) -> Listed:
    shard = ShardName.parse(name)
    path = normal(shard.stem if shard else name[: -len(".gguf")])
    files, stem = shard.all_names() if shard else [name], base_name(path)
    # The last one: model-F16-Q4_K_M.gguf was made from F16.
    if not (types := list(_TYPE.finditer(path))):
        return Listed(files, None, None, stem)
    return Listed(files, types[-1][2], types[-1][0], _TYPE.sub("", stem).strip("-_."))


def _is_side_file(file: Listed) -> bool:
    """With a type in its name, "imatrix" only says how a model was quantized."""
    is_matrix = "IMATRIX" in file.stem and file.type_name in (None, "F16", "BF16", "F32")
    return is_matrix or bool(_NEVER.search(normal(file.files[0])))


def is_named_as_head(name: str) -> bool:
    return bool(re.search(r"(?<![A-Z0-9])(MTP|ASSISTANT)(?![A-Z0-9])", normal(name)))
