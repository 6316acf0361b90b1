"""Spares a request the tokens that the prefix cache has, or that a request beside it computes."""

from stoker.engine.cache.prefixes import PrefixCache
from stoker.engine.cache.stream import Stream
from stoker.engine.requests.job import Job

_WORTH_SHARING = 32  # tokens: for fewer, a request neither waits for another nor ends a step early
# A template writes a finished turn unlike the prompt for it, so the next request parts a little earlier.
_SNAPSHOT_LEAD = 12


def resume(job: Job, cache: PrefixCache, forgets: bool) -> None:
    """From the cache, but for the last token, whose logits are needed."""
    if not job.request.cache or not cache.limit:
        return
    match = cache.find(job.prompt.with_ids(job.tokens[:-1]))
    if match.stream and match.stream.length > job.stream.length:
        _take_over(job, match.stream)
    if forgets:
        job.marks.add(len(job.prompt) - _SNAPSHOT_LEAD)
        if match.common >= job.stream.length + _WORTH_SHARING:
            job.marks.add(match.common)  # where two requests parted, a third may


def follow(job: Job, cache: PrefixCache, elders: list[Job]) -> None:
    """A start that an elder is about to compute is not computed twice."""
    if not job.request.cache or not cache.limit:
        return
    prompt, start = job.prompt.with_ids(job.prompt.ids[:-1]), job.tokens[:_WORTH_SHARING]
    alike = (elder for elder in elders if elder.request.cache and elder.tokens[:_WORTH_SHARING] == start)
    shared = {elder: elder.prompt.shared_with(prompt) for elder in alike}
    for elder, length in sorted(shared.items(), key=lambda pair: -pair[1]):
        if length < job.stream.length + _WORTH_SHARING:
            return
        if elder.stream.length < length:
            elder.marks.add(length)
            job.leader = (elder, length)
            return
        if (reach := elder.stream.rewind_point(length)) > job.stream.length:
            _take_over(job, elder.stream.fork(reach))
            return


def _take_over(job: Job, stream: Stream) -> None:
    job.stream = stream
    if not job.streaming:
        job.generation.cached_tokens = stream.length
