"""Which files of a repository hold its model's vision tower."""

from stoker.convert.checkpoint import CONFIG, PROCESSOR_FILES
from stoker.families.checkpoints.config import Config
from stoker.files.weights import index_files, weight_files
from stoker.progress import Progress
from stoker.sources.hub.revision import Revision
from stoker.sources.picking.listing import projectors_for


def needed_from(revision: Revision, model: str, is_converted: bool, progress: Progress) -> list[str]:
    """Empty if it has none. `model` is the name of the file that it runs from."""
    if not is_converted:
        names = projectors_for(model, revision.sizes)
        return ([name for name in names if revision.has(name)] or names)[:1]
    if "vision_config" not in Config(revision.fetch([CONFIG], progress) / CONFIG).outer:
        return []
    settings = [*(name for name in PROCESSOR_FILES if name in revision.sizes), *index_files(revision.sizes)]
    return [CONFIG, *settings, *weight_files(revision.fetch(settings, progress), revision.sizes)]
