"""What names a conversation, so that Ray sends each of its turns to the replica that holds its prefix."""

import hashlib
import json
from collections.abc import Callable

from stoker.server.errors import Json


def session_of(
    conversation_of: Callable[[Json], object] | None, body: bytes, header: str | None
) -> str | None:
    """The header, or else what the protocol finds in the body. Other requests are spread evenly."""
    name: object = header
    if not name and conversation_of and isinstance(request := json.loads(body or "0"), dict):
        name = conversation_of(request)
    # Ray may log it, so it is not the user's text.
    return hashlib.sha256(json.dumps(name).encode()).hexdigest()[:32] if name else None
