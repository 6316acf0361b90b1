// A thread that follows its end as it grows, above a box to type in.

import { find } from "./dom.js";
import { forThisTab } from "./storage.js";

const NEAR_PIXELS = 24;
const COMPOSING = 229; // Safari ends a composition before the keydown of the Enter that ended it

export class Pane {
  #following = true;

  /** `onSend` gives whether it took the text. */
  constructor(name, root, onSend, onStop) {
    this.name = name;
    this.root = root;
    this.thread = find(".thread", root);
    this.input = find(".composer textarea", root);
    const form = find(".composer", root);
    form.onsubmit = (event) => {
      event.preventDefault();
      if (onSend(this.input.value.toWellFormed())) this.draft = "";
    };
    find(".stop", root).onclick = onStop;
    whenKeyed(this.input, onStop);
    this.input.oninput = () => this.#drafted();
    this.draft = forThisTab.read(`${name}.draft`) ?? "";
    this.#watchScrolling(find(".scroller", root));
  }

  get draft() {
    return this.input.value;
  }

  set draft(text) {
    this.input.value = text;
    this.#drafted();
  }

  set running(running) {
    const hadFocus = this.root.contains(document.activeElement) || document.activeElement === document.body;
    const [hidden, shown] = (running ? [".send", ".stop"] : [".stop", ".send"]).map((s) =>
      find(s, this.root),
    );
    if (hadFocus && (running || document.activeElement === hidden)) this.focus();
    [hidden.hidden, shown.hidden] = [true, false];
    if (running) this.follow();
  }

  follow() {
    this.#following = true;
  }

  /** Those that are there already are not moved, so they keep the focus and their place in the view. */
  show(elements) {
    const wanted = new Set(elements);
    for (const old of [...this.thread.children]) if (!wanted.has(old)) old.remove();
    for (const [place, element] of elements.entries()) {
      const present = this.thread.children[place];
      if (present !== element) this.thread.insertBefore(element, present ?? null);
    }
  }

  /** On a touch screen, that would raise the keyboard over the reply. */
  focus() {
    if (!isTouchScreen()) this.input.focus();
  }

  #drafted() {
    forThisTab.write(`${this.name}.draft`, this.input.value);
    this.input.style.height = "";
    if (this.input.value && this.input.scrollHeight) this.input.style.height = `${this.input.scrollHeight}px`;
  }

  #watchScrolling(scroller) {
    let [last, lastHeight] = [0, 0];
    scroller.onscroll = () => {
      const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < NEAR_PIXELS;
      // A thread that grew shorter moves the view up as well, and that is not the user's wish.
      if (atEnd || (scroller.scrollTop < last && scroller.scrollHeight >= lastHeight)) this.#following = atEnd;
      [last, lastHeight] = [scroller.scrollTop, scroller.scrollHeight];
    };
    // What the user unfolds stays where it is.
    const stay = ({ target }) =>
      target.closest("summary, .marker, [aria-pressed], .branches, .edit") && (this.#following = false);
    this.thread.addEventListener("click", stay, { capture: true });
    const observer = new ResizeObserver(() => {
      if (this.#following && this.thread.firstChild) scroller.scrollTop = scroller.scrollHeight;
    });
    for (const element of [this.thread, scroller]) observer.observe(element);
  }
}

const isTouchScreen = () => matchMedia("(hover: none) and (pointer: coarse)").matches;

/** Enter sends the text's form. A touch keyboard has no Shift+Enter, so its Enter starts a line. */
export function whenKeyed(input, onEscape) {
  input.addEventListener("keydown", (event) => {
    if (event.isComposing || event.keyCode === COMPOSING) return;
    if (event.key === "Escape") onEscape();
    const sends = event.ctrlKey || event.metaKey || !(event.shiftKey || isTouchScreen());
    if (event.key !== "Enter" || !sends) return;
    event.preventDefault();
    input.form.requestSubmit();
  });
}
