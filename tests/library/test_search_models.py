"""A library with its embedder and its reranker."""

import json
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
from support.paths import TESTS

from stoker import Embedder, InputError, Library, ModelFileError, Reranker, StokerWarning
from stoker.cancel import Cancelled, cancelled_by
from stoker.library import stages
from stoker.library.language import can_read
from stoker.library.search.scanning import dot_products
from stoker.library.vectorizer import Vectorizer
from stoker.sources.defaults import DEFAULT_EMBEDDER, LIBRARY_EMBEDDER
from stoker.sources.resolving import resolve

TEXTS = {
    "coal": "Coal arrives by barge each Wednesday.",
    "dog": "Our spaniel barks at strangers.",
    "pay": "Wages are transferred monthly.",
}
CHINESE = "新版USB接口的保修期为两年。"
ignoring_notes = pytest.mark.filterwarnings("ignore::stoker.StokerWarning")


@pytest.fixture(scope="module")
def models():
    return {name: Embedder(name) for name in (DEFAULT_EMBEDDER, LIBRARY_EMBEDDER)}


@pytest.fixture(scope="module")
def reranker():
    return Reranker()


@pytest.fixture(autouse=True)
def loaded_once(models, monkeypatch):
    def load(name, *arguments, **options):
        return models.get(name) or Embedder(name, *arguments, **options)

    monkeypatch.setattr("stoker.api.retrieval.embedder.Embedder", load)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "notes").mkdir()
    for name, text in TEXTS.items():
        (tmp_path / "notes" / f"{name}.txt").write_text(text)
    return tmp_path / "notes"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "library.db"


def best(library, question):
    return Path(library.search(question)[0].source).stem


def test_meaning_is_found_and_reranked(path, folder, reranker):
    with Library(path, reranker=reranker) as library:
        library.add(folder)
        found = library.search("noisy pet")
    assert found[0].text == TEXTS["dog"]
    assert [passage.relevance for passage in found] == list(
        reranker.score("noisy pet", [f"{Path(p.source).stem}\n{p.text}" for p in found])
    )
    assert [passage.score for passage in found] == sorted((passage.score for passage in found), reverse=True)


def test_a_near_vector_does_not_beat_a_sure_keyword(path, folder):
    (folder / "code.txt").write_text(
        "The east gate was painted green last spring, under order ZX81, by the vicar."
    )
    (folder / "near.txt").write_text("ZX80 ZX82")
    with Library(path, reranker=None) as library:
        library.add(folder)
        assert best(library, "ZX81") == "code"


def test_nothing_is_embedded_twice(path, folder):
    paragraph = "The fire is raked out and laid again on Sunday evenings."
    (folder / "long.txt").write_text(paragraph)
    with Library(path, reranker=None) as library:
        assert library.add(folder).embedded == 4
        assert library.add(folder).embedded == 0
        (folder / "dog.txt").rename(folder / "spaniel.txt")
        shutil.copy(folder / "pay.txt", folder / "salary.txt")
        (folder / "pay.txt").touch()
        (folder / "long.txt").write_text(f"{paragraph}\n\nAshes go to the allotments at the end of the lane.")
        assert library.add(folder).embedded == 1
        assert best(library, "noisy pet") == "spaniel"


@ignoring_notes
def test_a_keyword_library_gains_vectors_even_without_its_files(path, folder, models):
    (folder / "long.txt").write_text("Xylyl quokkas zigzag. " * 50)
    with Library(path, None, None) as library:
        library.add(folder)
        assert library.search("noisy pet") == []
    shutil.rmtree(folder)
    with Library(path, DEFAULT_EMBEDDER, None) as library:
        library.add()
        assert best(library, "noisy pet") == "dog"
        sizes = [
            len(models[DEFAULT_EMBEDDER].tokenizer.encode(p.text)) for p in library.search("quokkas", 99)
        ]
        assert max(sizes) <= 254 < sum(sizes)


def test_documents_without_vectors_are_found_and_mentioned(path, folder):
    with Library(path, reranker=None) as library, Library(path, None, None) as plain:
        library.add(folder / "coal.txt", folder / "pay.txt")
        plain.add(folder)
        with pytest.warns(StokerWarning, match="no vectors yet"):
            assert best(library, "spaniel") == "dog"


def test_another_embedder_is_refused_until_a_rebuild(path, folder):
    with Library(path, reranker=None) as first, Library(path, DEFAULT_EMBEDDER, None) as second:
        first.add(folder)
        assert best(first, "noisy pet") == "dog"
        for use in (lambda: second.add(folder), lambda: second.search("coal")):
            with pytest.raises(InputError, match=r"(?s)from ibm-granite/granite-embedding.*--rebuild"):
                use()
        assert second.add(rebuild=True).embedded == 3
        with pytest.warns(StokerWarning, match="embedder cannot read the question"):
            assert first.search("工资") == []


def test_an_embedder_is_known_by_its_weights(path, folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = Path(shutil.copy(resolve(DEFAULT_EMBEDDER), "model.gguf"))
    with Library(path, DEFAULT_EMBEDDER, None) as library:
        library.add(folder)
    with Library(path, "model.gguf", None) as library:
        assert library.add(folder).embedded == 0
    content = bytearray(model.read_bytes())
    content[-600_000:] = bytes(600_000)  # some of the last layer
    model.unlink()
    model.write_bytes(content)
    monkeypatch.chdir(folder)
    with (
        Library(path, reranker=None) as library,
        pytest.raises(InputError, match=r"model\.gguf, but it has other"),
    ):
        library.search("coal")


@pytest.mark.filterwarnings("error::stoker.StokerWarning")
def test_the_defaults_read_both_languages_without_a_warning(path, folder):
    (folder / "usb.txt").write_text(CHINESE, encoding="utf-8")
    with Library(path) as library:
        library.add(folder)
        assert None not in [passage.relevance for passage in library.search("USB接口")]
        assert best(library, "工资") == "pay"
        assert best(library, "How long is the warranty?") == "usb"


@ignoring_notes
def test_english_models_leave_chinese_to_keywords(path, folder, reranker):
    (folder / "usb.txt").write_text(CHINESE, encoding="utf-8")
    with Library(path, DEFAULT_EMBEDDER, reranker) as library:
        report = library.add(folder)
        with pytest.warns(StokerWarning, match="reranker cannot read"):
            assert (report.added, report.embedded, best(library, "保修")) == (4, 3, "usb")
    assert "language of 1 passages" in report.warnings[-1]


@pytest.fixture
def earlier(path):
    """A library with the default embedder of the first release. Its files are away."""
    return Path(shutil.copy(TESTS / "golden" / "library" / "version-1.db", path))


def texts_and_places(library):
    return {(p.text, p.source, p.page, p.lines, p.heading) for p in library.search("a", 100)}


@ignoring_notes
def test_a_library_of_format_1_is_brought_up_to_date_without_its_files(earlier):
    with Library(earlier, reranker=None) as library:
        before, documents = texts_and_places(library), library.documents()
        assert library.search("煤") == []
        report = library.add()
        assert f"changes from {DEFAULT_EMBEDDER} to {LIBRARY_EMBEDDER}" in report.warnings[0]
        assert (texts_and_places(library), library.documents()) == (before, documents)
        assert report.embedded == len(before) == sum(document.passages for document in documents)
        assert "coal" in library.search("煤")[0].text
        assert library.add().passages == 0
    with Library(earlier, None, None) as library:
        assert best(library, "manual") == "manual"


@ignoring_notes
def test_offline_a_library_of_format_1_keeps_its_embedder_and_gains_the_new_terms(earlier, monkeypatch):
    monkeypatch.setattr(stages, "LIBRARY_EMBEDDER", str(earlier.with_name("missing.gguf")))
    with Library(earlier, None, None) as plain, Library(earlier, reranker=None) as library:
        assert plain.add().passages == 0  # they would lose their vectors
        assert plain.search("manual") == []
        assert library.add().warnings == []
        assert "coal" in library.search("fuel delivery")[0].text
        assert best(plain, "manual") == "manual"


@ignoring_notes
@pytest.mark.parametrize(
    "missing", [[], ["LIBRARY_EMBEDDER", "LIBRARY_RERANKER"]], ids=["online", "no models"]
)
def test_a_chinese_text_as_the_first_upload(path, monkeypatch, missing):
    with monkeypatch.context() as patch:
        for name in missing:
            patch.setattr(stages, name, str(path.with_name(f"{name}.gguf")))
        with Library(path) as library:
            document = library.uploads.put("usb.txt", CHINESE.encode())
            assert ["cannot be opened" in each for each in document.warnings[:1]] == [True] * bool(missing)
            assert best(library, "保修") == "usb"
    with Library(path, reranker=None) as library:  # the models have come
        library.uploads.put("pay.txt", TEXTS["pay"].encode())
        assert best(library, "How long is the warranty?") == "usb"


@ignoring_notes
def test_an_upload_that_is_given_up_leaves_the_others_their_vectors(earlier):
    with Library(earlier, reranker=None) as library:
        documents = library.documents()
        embed = Vectorizer.passages
        with pytest.MonkeyPatch.context() as patch, cancelled_by(leaving := threading.Event()):
            patch.setattr(Vectorizer, "passages", lambda *given: leaving.set() or embed(*given))
            with pytest.raises(Cancelled):
                library.uploads.put("usb.txt", CHINESE.encode())
        assert library.documents() == documents
        assert "coal" in library.search("煤")[0].text


def test_a_missing_model_names_the_way_out(path, folder):
    with (
        Library(path, folder / "missing.gguf") as library,
        pytest.raises(ModelFileError, match="keyword-only"),
    ):
        library.add(folder)


@pytest.mark.parametrize(
    "text",
    ["中国人", CHINESE, "Библиотека закрыта", "도서관은 월요일에 쉽니다", "المكتبة مغلقة اليوم", "ห้องสมุดปิด"],
)
def test_scripts_that_only_the_multilingual_embedder_reads(models, text):
    assert [can_read(model.tokenizer, text) for model in models.values()] == [False, True]
    assert can_read(
        models[DEFAULT_EMBEDDER].tokenizer, f"They wrote {text} on the door. " + TEXTS["coal"] * 6
    )


def test_prompts_go_before_questions_and_passages(models, monkeypatch):
    embedder = models[DEFAULT_EMBEDDER]
    plain, e5 = Vectorizer(embedder, "any"), Vectorizer(embedder, "intfloat/e5-small-v2")
    monkeypatch.setattr(embedder, "prompts", {"query": "Find: ", "document": "Keep this: "})
    stated = Vectorizer(embedder, "any")
    assert [plain.limit, e5.limit, stated.limit] == [254, 252, 251]
    for vectorizer, query, passage in ((e5, "query: ", "passage: "), (stated, "Find: ", "Keep this: ")):
        assert [vectorizer.question("coal")[0].tobytes(), *vectorizer.passages(["coal"])] == list(
            plain.passages([f"{query}coal", f"{passage}coal"])
        )


@ignoring_notes
def test_a_saying_of_the_analects(path, tmp_path, test_data, reranker):
    """Its first two chapters, for time."""
    chapters = json.loads((test_data / "analects" / "lunyu.json").read_text(encoding="utf-8"))[:2]
    text = "\n\n".join(line for chapter in chapters for line in (chapter["chapter"], *chapter["paragraphs"]))
    (tmp_path / "论语.txt").write_text(text, encoding="utf-8")
    with Library(path, reranker=reranker) as library:
        library.add(tmp_path / "论语.txt")
        found = library.search("孔子关于学习和思考的话")
    assert [passage.heading for passage in found if "学而不思则罔" in passage.text] == ["为政篇"]


@pytest.mark.parametrize("width", [24, 384, 1000])
def test_the_scan_is_exact(width):
    vectors = np.zeros((50, width + -width % 32), np.int8)
    vectors[:, :width] = np.random.default_rng(width).integers(-128, 128, (50, width))
    vectors[0, :width] = -128
    for question in vectors[:2]:
        assert list(dot_products(vectors, question[:width])) == list(
            vectors.astype(int) @ question.astype(int)
        )
