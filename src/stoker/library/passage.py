"""What a library gives back."""

from dataclasses import dataclass, field

from stoker.library.document import Part


@dataclass(frozen=True)
class Passage:
    id: int
    """Never given to another passage of the library."""
    text: str
    source: str
    """The file's absolute path."""
    page: int | None = None
    lines: tuple[int, int] | None = None
    """The first and the last, from 1."""
    heading: str | None = None
    score: float = 0.0
    """Orders the results of one search. Higher is better."""
    relevance: float | None = None
    """The reranker's logit, if one read the passage."""
    attachment: str | None = None
    """The name of the file in a mail that holds it. The other places are then within that file."""
    slide: int | None = None
    sheet: str | None = None
    rows: tuple[int, int] | None = None
    """The first and the last, as the sheet numbers them."""
    title: str | None = None
    """Its document's, if that starts with one."""

    @property
    def part(self) -> Part:
        return Part(self.attachment, self.slide, self.sheet, self.rows)


@dataclass(frozen=True)
class IndexedDocument:
    source: str
    size: int
    """The file's bytes."""
    passages: int
    warnings: tuple[str, ...] = ()


@dataclass
class IndexReport:
    added: int = 0
    changed: int = 0
    moved: int = 0
    removed: int = 0
    unchanged: int = 0
    passages: int = 0
    """That were written."""
    embedded: int = 0
    """The passages that went through the embedder."""
    failed: dict[str, str] = field(default_factory=dict)
    """For each path, a sentence that names it and the cause."""
    skipped: dict[str, str] = field(default_factory=dict)
    """For each path, the kind of thing that is not indexed, such as "hidden" or ".png"."""
    warnings: list[str] = field(default_factory=list)
