"""Titles that only their wording gives away, such as 第三章 or "Chapter 3"."""

import re

from stoker.library.punctuation import ends_sentence

# Levels nest under any that a format marks itself.
PART, CHAPTER, SECTION, ARTICLE, NUMBERED, UNNUMBERED = 100, 110, 120, 130, 140, 150
LONGEST = 90  # columns

Number = tuple[int, ...]

_HAN_NUMBER = "[〇零一二三四五六七八九十百千两兩廿卅壹贰貳叁參肆伍陆陸柒捌玖拾]{1,8}"
_NUMBER = rf" ?(?:{_HAN_NUMBER}|\d{{1,4}}) ?"
_WORDS = "one two three four five six seven eight nine ten eleven twelve [a-z]+teen [a-z]+ty(?:-[a-z]+)?"
_LATIN_NUMBER = rf"(?:\d+(?:\.\d+)*[a-z]?|[IVXLC]+|[A-Z]|(?i:{_WORDS.replace(' ', '|')}))"
_NAMED = rf"\s+{_LATIN_NUMBER}(?:\.?$|\s*[.:—–-]\s*\D|\s+[^\sa-z])"
_BOOK = (
    r"(?:\w{1,8}[·・•.\s]\s*)?(?:[\d一二三四五六七八九十]{1,3}[、.．]\s*)?"  # as in 论语·学而篇 or 一、学而篇
)
_NUMBERED_TITLES = (
    (PART, rf"第{_NUMBER}[编編部卷]|\w{{0,6}}[卷巻][之第]?(?:{_NUMBER}|[上中下])(?:\s|$)"),
    (PART, rf"(?:Part|PART|Book|BOOK|Volume|VOLUME){_NAMED}"),
    (CHAPTER, rf"第{_NUMBER}[章回篇讲講]|{_BOOK}[一-鿿]{{1,5}}(?:篇|篇?\s?第{_HAN_NUMBER})$"),
    (CHAPTER, r"(?:序言?|前言|楔子|引子|尾[声聲]|[后後][记記]|附[录錄则則]\w?)$"),
    (CHAPTER, rf"(?:Chapter|CHAPTER|Appendix|APPENDIX|Schedule|SCHEDULE){_NAMED}"),
    (CHAPTER, rf"(?:Exhibit|EXHIBIT|Annex|ANNEX){_NAMED}|附[件录錄]{_NUMBER}(?:$|[\s：:、])"),
    (SECTION, rf"第{_NUMBER}[节節]|(?:Section|SECTION){_NAMED}"),
    (ARTICLE, rf"(?:Article|ARTICLE){_NAMED}"),
)
_PATTERNS = [(level, re.compile(pattern)) for level, pattern in _NUMBERED_TITLES]
_ARTICLE = re.compile(
    rf"\**(第{_NUMBER}[条條](?:之{_HAN_NUMBER})?)(?![之的规規所第和至、，中])|"
    r"\**((?:Article|ARTICLE|Section|SECTION|§) ?\d+(?:\.\d+)*)(?:[.:]\**\s|\**\s+[A-Z(—–-])"
)
_OUTLINED = re.compile(rf"{_HAN_NUMBER}、|([（(]){_HAN_NUMBER}[）)]|\d\d?((?:\.\d\d?)*)[.、]?\s+[^\W\da-z]")
_CLAUSE = re.compile(r"(\d\d?(?:\.\d\d?)+|\d\d?(?=[.、]))(?:[.、\s]\s*(?=[^\sa-z\d])|[.、]?\Z)")
_HAN_CLAUSE = re.compile(
    r"([（(]?)([一二三四五六七八九]?十[一二三四五六七八九]?|[一二三四五六七八九])[、）)]"
)
_DECORATION = "【】《》〈〉「」[]*=-—_◎○●■◆☆★ \u3000"
_CONTENTS_ENTRY = re.compile(r"(?:\. ?\. ?\.|…|··|\t)\s*\d+$")


def width(text: str) -> int:
    """In columns, near enough: a Chinese character takes two."""
    return (len(text) + len(text.encode())) // 2


def bare(title: str) -> str:
    inner = title.strip(_DECORATION)
    return title if re.search(r"[【】《》〈〉「」\[\]]", inner) else inner


def chapter_level(line: str) -> int | None:
    """The level of a line that names a part, a chapter or a section, and is no sentence about one."""
    if len(line) > LONGEST or re.search(r"[。；\n]|[，,;：]$", line) or _CONTENTS_ENTRY.search(line):
        return None
    line = bare(line)
    if line.endswith(".") and len(line.split()) > 8:
        return None
    if "，" in line and not re.match(rf"第{_NUMBER}.[\s：]", line):
        return None
    return next((level for level, pattern in _PATTERNS if pattern.match(line)), None)


def article_label(paragraph: str) -> str | None:
    """The 第三条 or "Article 3" with which a paragraph of a law or a contract starts."""
    match = _ARTICLE.match(paragraph)
    return match[1] or match[2] if match else None


def clause_number(paragraph: str) -> Number:
    """(3, 1) for "3.1". 一、 and （一） are series of their own, so a negative number leads each."""
    if match := _CLAUSE.match(paragraph):
        return tuple(map(int, match[1].split(".")))
    if match := _HAN_CLAUSE.match(paragraph):
        tens, ten, units = match[2].rpartition("十")
        digit = "〇一二三四五六七八九".index
        return -4 if match[1] else -2, 10 * (digit(tens) or len(ten)) + digit(units)
    return ()


def clause_title(paragraph: str) -> tuple[int, str]:
    """For one that has a clause number: its level, and that number with the title that may follow it."""
    match = _CLAUSE.match(paragraph) or _HAN_CLAUSE.match(paragraph)
    assert match
    depth = match[1].count(".") if match.re is _CLAUSE else len(match[1])
    run_in = re.match(r"[A-Z][^.]{0,90}\.(?!\S)", paragraph[match.end() :])
    is_title = run_in and all(word[0].isupper() for word in run_in[0].split() if len(word) > 4)
    return NUMBERED + depth, match[0] + (run_in[0] if run_in and is_title else "")


def likely_level(line: str) -> int | None:
    """The level of a line that is a title if prose follows it."""
    if _OUTLINED.match(line) and all(word[0].isupper() for word in line.split()[1:] if len(word) > 4):
        line = line.removesuffix(".")  # as in "5. Limits of Liability."
    if len(line) > LONGEST or width(line) > (60 if line.isascii() else 44) or ends_sentence(line):
        return None
    if re.search(r"[\n\t|=，；;。]|[,:：、]$|[:：]\s*\S|://|@|\S {3}", bare(line)) or _CONTENTS_ENTRY.search(
        line
    ):
        return None
    if outlined := _OUTLINED.match(line):
        return NUMBERED + bool(outlined[1]) + (outlined[2] or "").count(".")
    first = bare(line)[:1]
    is_item = line.startswith(("- ", "* ", "—"))
    return UNNUMBERED if first.isalpha() and not first.islower() and not is_item else None
