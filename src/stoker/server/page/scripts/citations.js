// An answer's citations: markers in its text, and under it the passages that they open.

import { requestJson, withKey } from "./api.js";
import { fileName } from "./causes.js";
import { fill, find, make } from "./dom.js";
import { labels } from "./labels.js";
import { failureNotice } from "./notices.js";
import { askForKey } from "./server.js";

export class Citations {
  element = make("div.sources");
  #cards = new Map();

  show(citations) {
    for (const citation of citations.filter(({ number }) => !this.#cards.has(number))) {
      this.#cards.set(citation.number, this.element.appendChild(card(citation)));
    }
  }

  /** The passages that came closest, where none answers. */
  showNearest(passages) {
    if (!passages.length || this.element.firstChild) return;
    const cards = passages.map((passage) => card({ ...passage, passage, start: 0, end: 0 }));
    this.element.append(make("p.aside", {}, labels.nearest), ...cards);
  }

  /** A number in brackets that is no citation stays text. */
  withMarkers(text) {
    return text.split(/(\[\d+\])/).map((part, place) => {
      const number = Number(part.slice(1, -1));
      if (place % 2 === 0 || !this.#cards.has(number)) return part;
      const properties = { ariaLabel: labels.citation(number), onclick: () => this.#open(number) };
      return make("button.marker", properties, String(number));
    });
  }

  #open(number) {
    for (const [each, card] of this.#cards) card.open = each === number;
    const card = this.#cards.get(number);
    find("summary", card).focus({ preventScroll: true });
    for (const part of [card, find("mark", card)]) part?.scrollIntoView({ block: "nearest" });
  }
}

function card({ number, start, end, source, page, lines, heading, passage, attachment, slide, sheet, rows }) {
  const points = [...passage.text]; // offsets count code points, and a string's indices do not
  const part = (from, to) => points.slice(from, to).join("");
  const place = [
    attachment && labels.attachment(attachment),
    slide && labels.slide(slide),
    sheet && labels.sheet(sheet),
    page && labels.page(page),
    lines && labels.lines(...lines),
    rows && labels.rows(...rows),
    heading,
  ]
    .filter(Boolean)
    .join(" · ");
  const report = make("div");
  const onclick = () => openOriginal(source, !attachment && page, report);
  return make(
    "details.source",
    {},
    make(
      "summary",
      {},
      number && make("span.marker", {}, String(number)),
      make("span.place", {}, make("strong", {}, fileName(source)), make("small", {}, place)),
    ),
    make("blockquote", { dir: "auto" }, part(0, start), end > start && make("mark", {}, part(start, end)), part(end)),
    make("div.original", {}, make("button.plain", { onclick }, labels.openOriginal), report),
  );
}

/** The server shows a PDF or a picture, and has any other file saved. */
async function openOriginal(source, page, report) {
  try {
    const { address } = await withKey(() => requestJson("page/files", { body: { source } }), askForKey);
    const link = { href: page ? `${address}#page=${page}` : address, target: "_blank", rel: "noopener" };
    fill(report, []);
    make("a", link).click();
  } catch (error) {
    fill(report, [failureNotice(error, labels.notOpened)]);
  }
}
