"""What every reader drafts, and the headings that follow from the titles among the drafts."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from stoker.library.document import HEADING_SEPARATOR, WHOLE, Block, Document, Kind, Part
from stoker.library.punctuation import ends_sentence
from stoker.library.readers.structure import titles
from stoker.library.readers.structure.titles import Number

_LONGEST_TITLE = 200
_DEEPEST = 8


@dataclass(slots=True)
class Draft:
    text: str  # empty for an entry of a table of contents that has no line in the text
    kind: Kind = "paragraph"
    level: int | None = None  # if it opens a section; the outermost is 1
    title: str | None = None  # of that section, where it differs from the text
    page: int | None = None
    lines: tuple[int, int] | None = None
    gap: str = "\n\n"
    part: Part = WHOLE


def as_item(draft: Draft) -> Draft:
    """A paragraph with an automatic number is one, unless it may open a section."""
    text = draft.text.strip()
    if draft.kind == "paragraph" and not titles.article_label(text) and not titles.chapter_level(text):
        draft.kind, draft.gap = "paragraph" if titles.likely_level(text) else "item", "\n"
    return draft


def outlined(drafts: Sequence[Draft], warnings: Iterable[str] = (), *, plain: bool = False) -> Document:
    """Short lines are taken for titles only in `plain` text, or where the format marks none."""
    guess = plain or not any(draft.level and draft.level < titles.PART for draft in drafts)
    sections: list[tuple[int, str]] = []
    blocks: list[Block] = []
    heading = None
    listed: Number = ()  # of the last numbered paragraph that was no section's successor
    for place, draft in enumerate(drafts):
        number = titles.clause_number(draft.text)
        if draft.level is None and draft.kind == "paragraph":
            may_guess = guess and not (blocks and _ends_short_list(blocks[-1], number))
            _infer_title(draft, drafts[place + 1 : place + 4] if may_guess else (), is_first=not blocks)
        if number:
            ended = None if _continues(listed, number) else _ended_by(number, sections)
            if ended is not None:
                del sections[ended:]
                if draft.level is None:
                    draft.level, draft.title = titles.clause_title(draft.text)
            elif draft.level is None:
                listed = number
        if draft.level == titles.SECTION and _is_within_article(draft, sections):
            draft.level = titles.ARTICLE + 1
        if draft.level is not None:
            title = " ".join((draft.text if draft.title is None else draft.title)[:_LONGEST_TITLE].split())
            sections = [section for section in sections if section[0] < draft.level][:_DEEPEST]
            if title and all(title != name for _, name in sections[-1:]):
                sections.append((draft.level, title))
            heading = HEADING_SEPARATOR.join(name for _, name in sections) or None
        if draft.text:
            blocks.append(
                Block(draft.text, draft.page, draft.lines, heading, draft.kind, draft.gap, draft.part)
            )
    return Document(blocks, tuple(warnings))


def _infer_title(draft: Draft, following: Sequence[Draft], *, is_first: bool) -> None:
    text = draft.text
    if level := titles.chapter_level(text):
        draft.kind, draft.level, draft.title = "title", level, titles.bare(text)
    elif label := titles.article_label(text):
        draft.level = titles.SECTION if label.lower().startswith("section") else titles.ARTICLE
        if titles.likely_level(text):
            draft.kind, draft.title = "title", titles.bare(text)
        else:
            draft.title = label
    elif (
        following
        and (level := titles.likely_level(text))
        and (_leads_to_prose(level, following) or (is_first and _is_title(following[0])))
    ):
        draft.kind, draft.level, draft.title = "title", level, titles.bare(text)


def _leads_to_prose(level: int, following: Sequence[Draft]) -> bool:
    """A numbered title may do so through those of its sub-clauses, or lead a lettered list."""
    for draft in following:
        is_numbered = level < titles.UNNUMBERED
        if _is_prose(draft.text) or (is_numbered and draft.text.startswith("(a)")):
            return True
        inner = titles.likely_level(draft.text) or 0
        if not level < inner < titles.UNNUMBERED:
            break
        level = inner
    return False


def _continues(before: Number, number: Number) -> bool:
    return bool(before) and number == (*before[:-1], before[-1] + 1)


def _ends_short_list(above: Block, number: Number) -> bool:
    """The "2. Pears" after "1. Apples" is no title of the prose below."""
    is_item = above.kind != "title" and titles.likely_level(above.text) is not None
    return is_item and _continues(titles.clause_number(above.text), number)


def _ended_by(number: Number, sections: Sequence[tuple[int, str]]) -> int | None:
    """The place of the open section that this clause comes after, as 3.2 and 4 do after 3.1."""
    for place, (level, title) in enumerate(sections):
        opened = titles.clause_number(title) if level >= titles.NUMBERED else ()
        if any(_continues(opened[:depth], number[:depth]) for depth in range(1, len(opened) + 1)):
            return place
    return None


def _is_within_article(section: Draft, sections: Sequence[tuple[int, str]]) -> bool:
    """Laws put articles in sections, and American contracts put sections in articles."""
    levels = [level for level, _ in sections]
    return titles.ARTICLE in levels and titles.SECTION not in levels and "第" not in section.text[:3]


def _is_title(draft: Draft) -> bool:
    return draft.kind == "title" or titles.chapter_level(draft.text) is not None


def _is_prose(text: str) -> bool:
    return len(text) > titles.LONGEST or ends_sentence(text) or text.endswith((":", "："))
