// An answer's citations: markers in its text, and under it the passages that they open.

import { find, make } from "./dom.js";
import { labels } from "./labels.js";

export const fileName = (path) => path.split(/[\\/]/).at(-1);

export class Citations {
  element = make("div.sources");
  #cards = new Map();

  show(citations) {
    for (const citation of citations.filter(({ number }) => !this.#cards.has(number))) {
      this.#cards.set(citation.number, this.element.appendChild(card(citation)));
    }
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
    for (const part of [card, find("mark", card)]) part.scrollIntoView({ block: "nearest" });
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
  return make(
    "details.source",
    {},
    make(
      "summary",
      {},
      make("span.marker", {}, String(number)),
      make("span.place", {}, make("strong", {}, fileName(source)), make("small", {}, place)),
    ),
    make("blockquote", { dir: "auto" }, part(0, start), make("mark", {}, part(start, end)), part(end)),
    source !== fileName(source) && make("small.path", {}, source),
  );
}
