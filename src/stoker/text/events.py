"""The parts of a reply, as they stream."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TextDelta:
    text: str


@dataclass(frozen=True)
class ReasoningDelta:
    text: str


@dataclass(frozen=True)
class ToolCallDelta:
    """Every delta of a call has its index, id and name. The call is whole once its pieces are JSON."""

    index: int
    id: str
    name: str
    arguments: str


Event = TextDelta | ReasoningDelta | ToolCallDelta
