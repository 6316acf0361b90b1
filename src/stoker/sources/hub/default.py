"""Which type of a hub model is used when its name gives none."""

from collections.abc import Callable

from stoker.convert import checkpoint
from stoker.errors import StokerError, warn
from stoker.families.base import Family
from stoker.sources.converted.conversions import is_present
from stoker.sources.hub.revision import NoSuchChoiceError, Revision
from stoker.sources.picking.choice import (
    DEFAULT_TYPE,
    SMALLER_TYPE,
    Convertible,
    Ready,
    choose_for_memory,
    converts_by_default,
    fits,
)
from stoker.system.memory import usable_memory
from stoker.system.sizes import megabytes


def default_choice(
    revision: Revision,
    is_converted: Callable[[str], bool],
    describe: Callable[[], checkpoint.Description],
    memory: int | None = None,
) -> Ready | Convertible:
    """For this machine, with a warning if its memory decided. Or else for that much `memory`."""
    repository, room = revision.repository, usable_memory() if memory is None else memory
    chosen: Ready | Convertible
    if converts_by_default(revision.sizes):
        for kind in filter(is_converted, (DEFAULT_TYPE, SMALLER_TYPE)):
            return Convertible(kind)
        description = describe()
        is_decoder = isinstance(description.family, Family)
        if not is_decoder or fits(checkpoint.planned(description, (), DEFAULT_TYPE).size, room):
            return Convertible(DEFAULT_TYPE)
        chosen, used, too_large = Convertible(SMALLER_TYPE), SMALLER_TYPE, DEFAULT_TYPE
    else:
        try:
            chosen, passed = choose_for_memory(revision.sizes, at_hand(revision), room, repository)
        except StokerError as error:
            raise NoSuchChoiceError(error) from None
        if passed is None:
            return chosen
        used, too_large = chosen.files[0], passed.tag or passed.name
    if memory is None:
        warn(
            f"{too_large} of {repository} would not fit the {megabytes(room)} of memory that is free, so "
            f"{used} is used. To choose, name a type: {repository}:{too_large}."
        )
    return chosen


def at_hand(revision: Revision) -> set[str]:
    """Its files that are on disk, whole or not, for this commit or for another."""
    snapshot = revision.snapshot
    if snapshot is None or not snapshot.is_dir():
        from stoker.sources.hub import client

        snapshot = client.snapshot_folder(revision.repository, revision.commit)
    folders = list(snapshot.parent.glob("*"))
    return {name for name in revision.sizes if any(is_present(folder / name) for folder in folders)}
