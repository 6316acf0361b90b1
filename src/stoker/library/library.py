"""A collection of documents that can be searched and asked."""

import functools
import numbers
import os
import reprlib
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from stoker.errors import InputError, warn
from stoker.library import forking, store
from stoker.library.database import Database
from stoker.library.forking import using_library
from stoker.library.index import moving
from stoker.library.index.indexing import Indexer
from stoker.library.index.tally import Tally
from stoker.library.index.uploads import Uploads
from stoker.library.index.walking import absolute, digest_of
from stoker.library.passage import IndexedDocument, IndexReport, Passage
from stoker.library.search.freshness import Sources
from stoker.library.search.searcher import Searcher
from stoker.library.stages import AUTO, EmbedderChoice, RerankerChoice, Stages
from stoker.progress import Progress, reporting
from stoker.text.tokenizers.tokenizer import check_text

if TYPE_CHECKING:
    from stoker.api.model import Model
    from stoker.library.ask.answer import Answer

MOST_RESULTS = 10_000
LONGEST_QUESTION = 100_000  # characters
_SEARCHES = 3  # at most, while writers overtake them


class Library:
    """Threads and processes may share one, and search it while documents are added."""

    @using_library()
    def __init__(
        self,
        path: str | os.PathLike[str],
        embedder: EmbedderChoice = AUTO,
        reranker: RerankerChoice = AUTO,
        *,
        threads: int | None = None,
        device: str | None = None,
        progress: Progress | bool = True,
    ) -> None:
        """Opens the library's file, or makes it.

        `embedder` and `reranker` are names or loaded models, and None leaves that stage out. The "auto"
        embedder is the one that the library has recorded, or else a multilingual one. Models
        are loaded when they are first needed.
        """
        for name, choice, method in (("embedder", embedder, "embed"), ("reranker", reranker, "rank")):
            if not (choice is None or isinstance(choice, str | os.PathLike) or hasattr(choice, method)):
                raise InputError(
                    f"{name} should be a model's name, a stoker.{name.title()} or None, "
                    f"not {type(choice).__name__}."
                )
        self._database, self._progress = Database(absolute(path)), progress
        self.path = self._database.path
        self._stages = Stages(self._database, embedder, reranker, threads, progress, device)
        self._searcher = Searcher(self._database, self._stages)
        self.uploads = Uploads(self._database, self._stages)
        self._sources = Sources(self.uploads.set_aside)
        self.uploads.recover()

    @using_library()
    def add(self, *paths: str | os.PathLike[str], rebuild: bool = False) -> IndexReport:
        """Brings the library up to date with files and folders: what is new, changed, moved or gone.

        A file that cannot be read is reported, and the rest go on. `rebuild` reads the files again and embeds
        the whole library anew, which is the way to change its embedder.
        """
        given = list(dict.fromkeys(map(absolute, paths)))
        for root in given:
            try:
                root.stat()
            except OSError as error:
                raise InputError(
                    f"{store.shown(root)} cannot be indexed: {error.strerror}. The library is unchanged. "
                    "To forget a path that is gone for good, use stoker index --remove."
                ) from None
        self._database.check_writable()
        with reporting(self._progress) as progress:
            is_logged = self._progress is True and not (sys.stderr and sys.stderr.isatty())
            return Indexer(self._database, self._stages, Tally(progress, is_logged), rebuild).run(given)

    def search(self, question: str, k: int = 5) -> list[Passage]:
        """The best passages first. Keywords alone give only those that share a word with the question.

        One that its file no longer holds is left out, and a warning names each file that has changed.
        """
        passages, changes = self._search(question, k, keeps_unreachable=True)
        for change in changes:
            warn(change)
        return passages

    @using_library()
    def _search(self, question: str, k: int, *, keeps_unreachable: bool) -> tuple[list[Passage], list[str]]:
        check_text(question, "The question")
        if not question.strip():
            raise InputError("The question is empty.")
        if len(question) > LONGEST_QUESTION:
            raise InputError(
                f"The question has {len(question):,} characters. The most is {LONGEST_QUESTION:,}."
            )
        if isinstance(k, bool) or not isinstance(k, numbers.Integral) or not 1 <= k <= MOST_RESULTS:
            raise InputError(f"k must be a whole number from 1 to {MOST_RESULTS}, not {reprlib.repr(k)}.")
        for _ in range(_SEARCHES):
            found = self._searcher.search(question, int(k))
            passages, changes = self._sources.current(found, keeps_unreachable=keeps_unreachable)
            if not changes or self._database.read(
                functools.partial(store.has_all, passages=[each.id for each, _ in found])
            ):
                break
        return passages, changes

    def ask(
        self,
        question: str,
        model: "Model",
        max_tokens: int | None = None,
        *,
        k: int = 5,
        history: Sequence[tuple[str, str]] = (),
        **settings: Any,
    ) -> "Answer":
        """An answer from the `k` best passages, with citations. `settings` are those of sampling.

        `history` holds the earlier questions with their answers, if this one may follow from the last.
        """
        with using_library():
            from stoker.library.ask import asker

            search = functools.partial(self._search, keeps_unreachable=False)
            return asker.ask(
                search, self._is_near, self._stages, question, model, max_tokens, k, history, settings
            )

    def _is_near(self, term: str, passage: Passage) -> bool:
        return self._database.read(lambda db: store.is_near(db, term, passage.id))

    @using_library()
    def documents(self) -> list[IndexedDocument]:
        """In the order of their paths."""
        home, stored = self._database.read(lambda db: (store.home(db), store.documents(db)))
        found = [(record.at(moving.located(record, home, self.path)), count) for record, count in stored]
        return [
            IndexedDocument(store.shown(record.path), record.size, count, record.warnings)
            for record, count in sorted(found, key=lambda each: os.fsencode(each[0].path))
        ]

    @using_library()
    def file_of(self, source: str) -> Path:
        """The file of a passage's or citation's `source`, if its bytes are still those that were indexed."""
        home, stored = self._database.read(lambda db: (store.home(db), store.documents(db)))
        for record, _ in stored:
            if store.shown(path := moving.located(record, home, self.path)) == source:
                with suppress(OSError):
                    if path.is_file() and digest_of(path) == record.digest:
                        return path
                raise InputError(f"{store.shown(path.name)} has changed or gone since it was indexed.")
        raise InputError("The library no longer has that document.")

    @using_library()
    def remove(self, *paths: str | os.PathLike[str]) -> int:
        """Forgets documents, or all those under a folder, and counts them. The files are left alone."""
        with self._database.writing() as db:
            count = sum(
                store.delete(db, path) for root in paths for path in store.paths_at(db, absolute(root))
            )
        if count:
            self._database.purge()
        return count

    def close(self) -> None:
        if not forking.is_torn:
            with using_library():
                self._database.close()
                self._stages.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
