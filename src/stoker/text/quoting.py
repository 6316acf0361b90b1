"""Markers such as <tool_call> are often visible tokens, which users' text must not spell in a prompt."""

from stoker.text.reasoning import MARKERS
from stoker.text.tokenizers.markers import MarkerFinder
from stoker.text.tokenizers.tokenizer import Tokenizer, check_text
from stoker.text.tokenizers.vocabulary import Kind
from stoker.text.tools.dialects import DIALECTS

_GUARDED = {
    *(marker for dialect in DIALECTS for marker in dialect.markers),
    *(marker for markers in MARKERS for marker in (markers.opener, markers.closer)),
}


class PromptTokenizer(Tokenizer):
    """A view of a tokenizer in which the markers of calls and reasoning need trust, as control tokens do."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        vars(self).update(vars(tokenizer))
        added = self._vocabulary.of_kind(Kind.USER_DEFINED)
        self.visible = {marker: token for marker, token in added.items() if marker in _GUARDED}
        self.marker_tokens = self.visible | {
            marker: token
            for marker, token in self._vocabulary.of_kind(Kind.CONTROL).items()
            if marker in _GUARDED
        }
        if self.visible:
            self._added = MarkerFinder({text: token for text, token in added.items() if text not in _GUARDED})

    def encode_mixed(self, text: str, trusted: str) -> list[int]:
        check_text(text, "The text")
        # Mistral's templates write out the space that SentencePiece puts before the text after a marker.
        space = " " if self.adds_space and "[INST]" in trusted else None

        def past_space(end: int) -> int:
            is_written = text[end : end + 1] == trusted[end : end + 1] == space
            is_alone = end + 1 == len(text) or end + 1 in starts  # then no text would bring it back
            return end + (is_written and not is_alone)

        markers = [
            (start, end, token)
            for start, end, token in self._markers.find(trusted)
            if text[start:end] == trusted[start:end]
            and (self.is_control(token) or text[start:end] in self.visible)
        ]
        starts = {start for start, _, _ in markers}
        return self._encode_around(text, ((a, past_space(b), token) for a, b, token in markers), self.encode)

    def every_piece(self) -> tuple[list[bytes], frozenset[int]]:
        """Each token's bytes, and the control tokens: in bulk, for there may be 262,144."""
        pieces = list(map(self._algorithm.piece, range(self.size)))
        named = self._vocabulary.of_kind(Kind.USER_DEFINED, Kind.CONTROL, Kind.UNKNOWN, Kind.UNUSED).values()
        for token in named:
            pieces[token] = self.piece(token)
        return pieces, frozenset(filter(self.is_control, named))

    def own_markers(self, text: str) -> str:
        """A shadow that trusts only the visible markers: in the assistant's turns, the model wrote them."""
        shadow = ["\0"] * len(text)
        for start, end, _ in self._markers.find(text):
            if text[start:end] in self.visible:
                shadow[start:end] = text[start:end]
        return "".join(shadow)
