"""The words and rules of a scanned page, by RapidOCR and the models that come in its wheel."""

import cmath
import functools
import math
import os
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from stoker.library.readers.isolation import allow
from stoker.library.readers.pages.marks import Marks, Rule, Span
from stoker.system.cores import default_threads

LONGEST_SIDE = 2000  # pixels: about 170 to the inch
_SECONDS, _MEMORY = 300, 4 << 30  # for one page
_PAGE = 800  # points, as which the longer side counts
_SURE, _LEGIBLE = 0.85, 0.6
_MODELS = {"Det": "*_det_*.onnx", "Cls": "*_cls_*.onnx", "Rec": "*_rec_*.onnx"}

Line = tuple[str, float, list[complex]]  # its text, its score, and its corners from the top left


@functools.cache
def _engine() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime  # type: ignore[import-untyped, unused-ignore]
    import rapidocr
    from rapidocr.utils.download_file import DownloadFile

    def refuse(*_: object) -> None:
        raise OSError("RapidOCR lacks a model of its own. Install it again")

    onnxruntime.disable_telemetry_events()
    DownloadFile.run = refuse  # it would fetch what it misses
    folder = Path(rapidocr.__file__).with_name("models")
    paths = {
        f"{stage}.model_path": str(max(folder.glob(name), default=folder)) for stage, name in _MODELS.items()
    }
    settings = {
        "Global.log_level": "critical",
        "Global.use_cls": False,  # it turns single lines, at times wrongly. Here the whole page is turned
        "Det.limit_type": "max",  # or it enlarges every narrow strip
        "Global.text_score": 0.0,
        "Global.max_side_len": 4 * LONGEST_SIDE,
        "EngineConfig.onnxruntime.intra_op_num_threads": default_threads(),
    }
    return rapidocr.RapidOCR(params=paths | settings)


def make_room() -> None:
    allow(_SECONDS, _MEMORY)


def recognized(picture: Any) -> Marks:
    """`picture` is Pillow's, and may lie on its side, upside down or askew."""
    make_room()
    lines = _lines(picture)
    tall = sum(len(text) for text, _, (a, b, _, d) in lines if abs(d - a) > 1.5 * abs(b - a))
    if 2 * tall > sum(len(text) for text, _, _ in lines):
        lines = _lines(picture := picture.rotate(90, expand=True))
    if lines and _certainty(lines) < _SURE:
        turned = picture.rotate(180)
        picture, lines = max((picture, lines), (turned, _lines(turned)), key=lambda each: _certainty(each[1]))
    lines = [line for line in lines if line[1] >= _LEGIBLE]
    scale = _PAGE / min(max(picture.size), LONGEST_SIDE)
    marks = Marks([], picture.height * scale)
    if not lines:
        return marks
    slopes = [cmath.phase(b - a) for _, _, (a, b, _, d) in lines if abs(b - a) > 6 * abs(d - a)]
    skew, centre = statistics.median(slopes or [0]), complex(*picture.size) / 2
    usual = statistics.median(abs(d - a) for _, _, (a, _, _, d) in lines)
    for order, (text, _, corners) in enumerate(lines):
        a, b, c, d = (((corner - centre) * cmath.rect(1, -skew) + centre) * scale for corner in corners)
        # A box has a margin, and its height varies with its letters.
        height = min(abs(d - a), abs(b - a) * 1.5)
        size = 0.8 * (height if height > 1.5 * usual * scale else usual * scale)
        baseline = (a + b + c + d).imag / 4 + 0.35 * size
        marks.words.append(Span(text, a.real + 0.3 * size, b.real - 0.3 * size, baseline, size, order))
    straight = picture.convert("L").rotate(math.degrees(skew), fillcolor=255)
    marks.across, marks.down = (list(_rules(straight, axis, round(1.5 * usual), scale)) for axis in (0, 1))
    return marks


def _lines(picture: Any) -> list[Line]:
    found = _engine()(picture)
    if not getattr(found, "txts", None):
        return []
    boxes = ([complex(*corner) for corner in box.tolist()] for box in found.boxes)
    return [
        (" ".join(text.split()), score, box)
        for text, score, box in zip(found.txts, found.scores, boxes, strict=True)
    ]


def _certainty(lines: list[Line]) -> float:
    return statistics.fmean([score for _, score, _ in lines] or [0])


def _rules(picture: Any, axis: int, shortest: int, scale: float) -> Iterator[Rule]:
    """Runs of ink that are longer than any letter, across the page for `axis` 0 and down it for 1."""
    import cv2
    import numpy as np

    pixels = np.asarray(picture)
    ink = cv2.adaptiveThreshold(
        pixels.T.copy() if axis else pixels, 255, cv2.ADAPTIVE_THRESH_MEAN_C, cv2.THRESH_BINARY_INV, 15, 15
    )
    thick = cv2.dilate(ink, np.ones((2, 1), np.uint8))
    runs = cv2.morphologyEx(thick, cv2.MORPH_OPEN, np.ones((1, max(shortest, 8) * (2 - axis)), np.uint8))
    for x, y, length, thickness, area in cv2.connectedComponentsWithStats(runs)[2][1:].tolist():
        if area < 0.4 * shortest * length:
            yield Rule((y + thickness / 2) * scale, x * scale, (x + length) * scale)
