"""A message's content in the engine's shape, whichever protocol it came by."""

from collections.abc import Iterable

from stoker.server.errors import Json


def image_part(data: str) -> Json:
    """Base64, or a data URL. The engine refuses any other string: it reads no address and no path."""
    return {"type": "image_url", "image_url": {"url": data}}


def content_of(pieces: Iterable[str | Json]) -> str | list[Json]:
    """From texts and `image_part`s. With no image it is one text."""
    pieces = list(pieces)
    if all(isinstance(piece, str) for piece in pieces):
        return "\n".join(map(str, pieces))
    return [{"type": "text", "text": piece} if isinstance(piece, str) else piece for piece in pieces]
