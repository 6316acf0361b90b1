"""Classifiers, against the logits that transformers gives for a tiny one."""

import json

import numpy as np
import pytest
from families import tiny
from families.encoders import cases
from support.processes import stoker

from stoker import Classifier, ContextError, Embedder, InputError, Reranker, UnsupportedError
from stoker.text.pairs import Framed

NAME = "roberta-classifier"


def converted(folder, **changes):
    config = cases.CONFIGS[NAME] | changes
    return tiny.convert(cases.write_checkpoint(folder / "model", config, cases.recorded(NAME)["shapes"]))


@pytest.mark.parametrize("problem", [None, "multi_label_classification"])
def test_probabilities_follow_from_transformers_logits(tmp_path, monkeypatch, problem):
    classifier, items = Classifier(converted(tmp_path, problem_type=problem)), cases.items(NAME)
    monkeypatch.setattr(classifier, "_frame", lambda item, name: Framed(item.ids, item.types, 0))
    results, logits = classifier.classify(items), cases.recorded(NAME)["logits"]
    powers = np.exp(logits)
    expected = powers / (1 + powers if problem else powers.sum(1, keepdims=True))
    assert classifier.labels == tuple(results[0].probabilities) == ("no", "maybe", "yes")
    np.testing.assert_allclose([list(x.probabilities.values()) for x in results], expected, atol=1e-5)
    assert [x.label for x in results] == [classifier.labels[place] for place in logits.argmax(1)]


def test_an_input_is_a_text_or_a_pair(tmp_path):
    classifier = Classifier(converted(tmp_path))
    text, pair, listed, turned = classifier.classify(["w1 w2", ("w1", "w2"), ["w1", "w2"], ("w2", "w1")])
    assert text.tokens == 4 < pair.tokens
    assert pair == listed != turned
    for wrong in (("w1",), ("w1", "w2", "w3"), ("w1", 2), None, {"w1": 1, "w2": 2}):
        with pytest.raises(InputError, match=r"inputs\[1\]"):
            classifier.classify(["w1", wrong])
    with pytest.raises(ContextError):
        classifier.classify([("w1 " * 200, "w2")], too_long="refuse")


def test_other_classes_name_the_way_out(tmp_path):
    for other in (Reranker, Embedder):
        with pytest.raises(UnsupportedError, match=r"stoker\.Classifier"):
            other(converted(tmp_path))
    with pytest.raises(UnsupportedError, match="scores, not labels"):
        Classifier(converted(tmp_path, problem_type="regression"))


def test_the_command_prints_what_the_class_gives(tmp_path):
    path = converted(tmp_path)
    [expected] = Classifier(path).classify([("w1", "w2")])
    printed = json.loads(stoker("classify", "-m", path, "w1", "--second", "w2").stdout)
    assert (printed["label"], printed["probabilities"]) == (expected.label, expected.probabilities)
