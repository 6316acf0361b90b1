"""Finds the weights of `library/ask/choosing/weighing.py` on the tuning files, and prints them.

python benchmarks/documents/fit.py FOLDER [--libraries FOLDER]

It maximizes the likelihood of choosing a statement that holds the answer, or none where none does. The table
shows what each bar would give on files left out of the fitting, if a chosen statement were always shown.
"""

import argparse
import math
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
from accuracy import TUNING, checked_paths, listed, matches

import stoker
from stoker.library.ask.choosing import weighing

FOLDS, SHRINKING = 5, 2.0
LOWEST_BAR = -1.5  # below this, a question is hopeless and the model is spared


def case_of(question, library, model):
    """The signs of each statement, and whether it holds the answer."""
    found = {}
    with (
        mock.patch.object(weighing, "LEAST_ODDS", LOWEST_BAR),
        mock.patch.object(weighing.Weighing, "choose", lambda self, claim: found.update(self.signs(claim))),
    ):
        list(library.ask(question["question"], model))
    patterns = [question[key] for key in ("answer", "passage") if question.get(key)]
    holds = [
        Path(each.passage.source).name == question["file"] and any(matches(x, each.text) for x in patterns)
        for each in found
    ]
    return question, np.array(list(found.values()), float), np.array(holds)


def fitted(cases):
    """By gradient descent with momentum, on signs of unit spread."""
    cases = [case for case in cases if len(case[2])]
    signs, holds = (np.concatenate([case[part] for case in cases]) for part in (1, 2))
    owner = np.repeat(np.arange(len(cases)), [len(case[2]) for case in cases])
    mean, spread = signs.mean(0), signs.std(0)
    is_varied = spread > 0
    mean, spread = mean * is_varied, np.where(is_varied, spread, 1)
    signs, has_none = (signs - mean) / spread, np.bincount(owner, holds) == 0
    weights, speed = np.zeros((2, signs.shape[1]))
    for _ in range(3000):
        odds = np.exp(signs @ weights)
        total, right = 1 + np.bincount(owner, odds), has_none + np.bincount(owner, odds * holds)
        slope = (
            signs.T @ (odds / total[owner] - odds * holds / right[owner])
            + 2 * SHRINKING * weights * is_varied
        )
        speed = 0.9 * speed - 0.1 * slope / len(cases)
        weights += speed
    weights /= spread
    weights[0] -= weights @ mean
    return weights


def report(cases):
    files = sorted({question["file"] for question, *_ in cases})
    chosen = []
    for fold in range(FOLDS):
        apart = files[fold::FOLDS]
        weights = fitted([case for case in cases if case[0]["file"] not in apart])
        for question, signs, holds in cases:
            if question["file"] in apart:
                odds = signs @ weights if len(holds) else np.array([-math.inf])
                chosen.append((question, odds.max(), len(holds) and holds[odds.argmax()]))
    print("| Least odds | English: right | Wrong | Chinese: right | Wrong |\n" + "| --- " * 5 + "|")
    for least in (0, 0.25, 0.5, 0.75, 1, 1.25, 1.5):
        cells = []
        for language in ("en", "zh"):
            asked = [each for each in chosen if each[0]["language"] == language]
            shown = [bool(is_right) for _, odds, is_right in asked if odds >= least]
            cells += [
                sum(shown) / sum(bool(each[0]["answer"]) for each in asked),
                shown.count(False) / len(asked),
            ]
        print(f"| {least} | " + " | ".join(f"{cell:.1%}" for cell in cells) + " |")
    print(weighing.Signs(*fitted(cases).round(2).tolist()))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--libraries", type=Path, help="a folder that keeps the indexes between runs")
    given = parser.parse_args()
    warnings.simplefilter("ignore", stoker.StokerWarning)
    model, cases = stoker.load(None, context=4096), []
    for part in TUNING:
        files = {file["name"]: file for file in listed("files.jsonl") if file["part"] == part}
        questions = [question for question in listed("questions.jsonl") if question["file"] in files]
        with (
            tempfile.TemporaryDirectory() as scratch,
            stoker.Library(Path(given.libraries or scratch, f"{part}.db")) as library,
        ):
            library.add(*checked_paths(given.folder, files.values()))
            cases += [case_of(question, library, model) for question in questions]
    report(cases)


if __name__ == "__main__":
    main()
