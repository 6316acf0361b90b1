"""What an OpenDocument element takes from its style: its look, and its automatic number."""

import re
from collections import defaultdict

from stoker.library.readers.archive import Element
from stoker.library.readers.structure.numbering import format_like, spelled_number

_LONGEST_CHAIN = 20


def value_of(element: Element, name: str) -> str:
    """An attribute, in whichever of the many namespaces."""
    return next((str(value) for key, value in element.items() if key.endswith("}" + name)), "")


def count_of(element: Element, name: str, default: int = 1) -> int:
    return int(text) if re.fullmatch("[1-9][0-9]{0,9}", text := value_of(element, name)) else default


class Styles:
    def __init__(self, *roots: Element) -> None:
        holders = [holder for root in roots for holder in root if holder.tag.endswith("styles")]
        self._styles = {value_of(style, "name"): style for holder in holders for style in holder}
        self._looks: dict[str, dict[str, str]] = {}
        self._counts: dict[str, dict[int, int]] = defaultdict(dict)  # by style and depth

    def look(self, element: Element) -> dict[str, str]:
        """The settings of its text, or of its sheet."""
        first = name = value_of(element, "style-name")
        if first not in self._looks:
            look: dict[str, str] = {}
            for _ in range(_LONGEST_CHAIN):
                if not name or (style := self._styles.get(name)) is None:
                    break
                for settings in style.iterchildren("{*}text-properties", "{*}table-properties"):
                    look = {key.rpartition("}")[2]: value for key, value in settings.items()} | look
                name = value_of(style, "parent-style-name")
            self._looks[first] = look
        return self._looks[first]

    def setting(self, element: Element, name: str) -> str:
        return self.look(element).get(name, "")

    def restart(self, style: str) -> None:
        self._counts.pop(style, None)

    def next_number(self, style: str, depth: int, start: int = 0) -> str:
        rules = {count_of(rule, "level"): rule for rule in self._styles.get(style, ())}
        if (rule := rules.get(depth)) is None or not value_of(rule, "num-format"):
            return "•" if rule is not None and rule.tag.endswith("bullet") else ""
        counts = self._counts[style] = {
            level: count for level, count in self._counts[style].items() if level <= depth
        }
        counts[depth] = start or counts.get(depth, count_of(rule, "start-value") - 1) + 1
        shown = (
            level for level in sorted(rules) if depth - count_of(rule, "display-levels") < level <= depth
        )
        numbers = (
            spelled_number(counts.get(level, 1), format_like(value_of(rules[level], "num-format")))
            for level in shown
        )
        return (
            value_of(rule, "num-prefix")[:50] + ".".join(numbers) + value_of(rule, "num-suffix")[:50]
        ).strip()
