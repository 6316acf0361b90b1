"""The markers around a model's reasoning."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Markers:
    opener: str
    closer: str
    label: str = ""  # follows the opener
    recurs: bool = False  # whether reasoning may come again after the start of a turn
    wrapper: tuple[str, ...] = ()  # around the answer that follows, and no part of it


MARKERS = (
    Markers("<think>", "</think>"),
    Markers("<|channel>", "<channel|>", "thought", recurs=True),
    Markers("[THINK]", "[/THINK]"),
    Markers("Here is my thought process:", "Here is my response:"),  # Granite 3.2
)
WRAPPED = Markers("<think>", "</think>", wrapper=("<response>", "</response>"))  # Granite 3.3


@dataclass(frozen=True)
class Thinking:
    """How a turn begins: the prompt opened its reasoning, closed it, or left that to the model."""

    markers: Markers
    state: Literal["open", "closed", "free"]
    opening_token: int | None
    tokens: tuple[int, ...]  # of those markers that are tokens
