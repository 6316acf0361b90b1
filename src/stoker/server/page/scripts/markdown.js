// A reply's text as it grows. The server parses it, and the elements are made here, from a short list.

import { requestJson } from "./api.js";
import { copyButton } from "./copying.js";
import { make } from "./dom.js";
import { formula } from "./formulas.js";
import { labels } from "./labels.js";

const PLAIN_TAGS = new Set("p br hr ul li blockquote strong em s code thead tbody tr".split(" "));
const SAFE_ADDRESS = /^(https?:\/\/|mailto:)/i;
const FRAME_MILLISECONDS = 90;
const MILLISECONDS_A_CHARACTER = 0.1; // a long open block is parsed less often: the cores are the model's

export class MarkdownView {
  element = make("div.markdown", { dir: "auto" });
  #text = "";
  #finished = false;
  #settled = 0; // how much of the text is drawn for good
  #open = []; // the elements of the rest
  #drawing = null;
  #decorate;

  /** `decorate` turns a run of prose into strings and elements. */
  constructor(decorate = (text) => [text]) {
    this.#decorate = decorate;
  }

  /** Resolves when it is on the page. */
  async show(text, finished) {
    if (!text.startsWith(this.#text)) {
      await this.#drawing;
      this.#settled = 0;
      this.element.replaceChildren();
    }
    [this.#text, this.#finished] = [text, finished];
    this.#drawing ??= this.#catchUp().finally(() => (this.#drawing = null));
    return this.#drawing;
  }

  async #catchUp() {
    for (let drawn = 0; this.#settled < this.#text.length && (drawn < this.#text.length || this.#finished);) {
      const [text, finished] = [this.#text.slice(this.#settled), this.#finished];
      drawn = this.#text.length;
      const answer = await requestJson("page/markdown", { body: { text, finished } }).catch(() => null);
      for (const node of this.#open) node.remove();
      if (answer) {
        for (const block of answer.settled) this.element.append(...this.#nodes(block));
        this.#open = answer.open.flatMap((block) => this.#nodes(block));
        this.#settled = drawn - answer.rest.length;
      } else {
        this.#open = [make("p.unformatted", {}, ...this.#decorate(text))];
      }
      this.element.append(...this.#open);
      if (finished) return;
      const pause = Math.min(FRAME_MILLISECONDS + text.length * MILLISECONDS_A_CHARACTER, 1000);
      await new Promise((resolve) => setTimeout(resolve, pause));
    }
  }

  #nodes(node, verbatim = false) {
    if (node.tag === "math") return [formula(node)];
    if (typeof node === "string") return verbatim ? [node] : this.#decorate(node);
    verbatim ||= ["pre", "code", "a"].includes(node.tag);
    return [
      element(
        node,
        node.children.flatMap((child) => this.#nodes(child, verbatim)),
      ),
    ];
  }
}

function element({ tag, attributes }, children) {
  if (PLAIN_TAGS.has(tag)) return make(tag, {}, ...children);
  if (/^h[1-6]$/.test(tag)) return make(`h${Math.min(Number(tag[1]) + 2, 6)}`, {}, ...children);
  if (tag === "ol") return make(tag, { start: attributes.start ?? 1 }, ...children);
  if (tag === "th" || tag === "td")
    return make(tag, attributes.align && { align: attributes.align }, ...children);
  if (tag === "table") return make("div.table", { tabIndex: 0 }, make(tag, {}, ...children));
  if (tag === "pre") return codeBlock(attributes.language, make("code", {}, ...children));
  if (tag === "a" && SAFE_ADDRESS.test(attributes.href)) {
    const link = {
      href: attributes.href,
      title: attributes.href,
      target: "_blank",
      rel: "noopener noreferrer",
    };
    return make(tag, link, ...(children.length ? children : [attributes.href]));
  }
  return make("span", { className: attributes.role ?? "" }, ...children);
}

function codeBlock(language, code) {
  const caption = make(
    "div.caption",
    {},
    make("span", {}, language),
    copyButton(labels.copyCode, code.textContent),
  );
  return make("div.code", { dir: "ltr" }, caption, make("pre", { tabIndex: 0 }, code));
}
