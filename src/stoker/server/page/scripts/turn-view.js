// One turn on the page.

import { thumbnails } from "./attachments.js";
import { Citations } from "./citations.js";
import { copyButton } from "./copying.js";
import { fill, find, icon, iconButton, make } from "./dom.js";
import { editor } from "./editor.js";
import { figure, labels } from "./labels.js";
import { MarkdownView } from "./markdown.js";
import { failureNotice, warningNotice } from "./notices.js";
import { tokenView } from "./tokens.js";

export class TurnView {
  #turn;
  #question;
  #editor = null;
  #shown = ""; // what the notes and actions were made from
  #citations;
  #markdown;
  #thoughts = new Text();
  #reasoning = make(
    "details.reasoning",
    {},
    make("summary", {}, labels.reasoning),
    make("div", {}, this.#thoughts),
  );
  #tokens = make("div");
  #waiting = make("p.waiting");
  #notes = make("div.notes");
  #actions = make("div.actions");

  constructor(turn, cites) {
    this.#turn = turn;
    this.#question = make(
      "div.asked",
      {},
      make("div.images", {}, ...thumbnails(turn.images)),
      make("p.question", { dir: "auto" }, turn.question),
    );
    this.#citations = cites ? new Citations() : null;
    this.#markdown = new MarkdownView(cites ? (text) => this.#citations.withMarkers(text) : undefined);
    this.element = make(
      "article.turn",
      {},
      make("h2.unseen", {}, labels.you + turn.question.slice(0, 80)),
      this.#question,
      this.#reasoning,
      this.#markdown.element,
      this.#tokens,
      this.#citations?.element,
      this.#waiting,
      this.#notes,
      this.#actions,
    );
    this.#reasoning.hidden = true;
  }

  /** What a screen reader is told when the turn ends. */
  get spoken() {
    return `${this.#markdown.element.innerText}\n${this.#notes.innerText}`;
  }

  get isEditing() {
    return Boolean(this.#editor);
  }

  edit(text, { onEnd, ...others }) {
    const end = () => {
      this.#editor.replaceWith(this.#question);
      this.#editor = null;
      onEnd();
    };
    this.#editor ??= editor(text, this.#turn.images, { ...others, onEnd: end });
    if (this.#question.parentNode) this.#question.replaceWith(this.#editor);
    find("textarea", this.#editor).focus();
  }

  focusBranches() {
    find(".branches button:enabled", this.element)?.focus({ preventScroll: true });
  }

  /** Shows what has come so far, and `status` under it. Resolves when that is on the page. */
  update(status = "") {
    const { answer, reasoning, citations, nearest, declined } = this.#turn;
    this.element.classList.toggle("running", Boolean(status));
    this.#waiting.textContent = status;
    this.#reasoning.hidden = !reasoning.trim();
    this.#thoughts.appendData(reasoning.trimStart().slice(this.#thoughts.length));
    this.#citations?.show(citations);
    this.#citations?.showNearest(nearest);
    this.#markdown.element.hidden = declined || Boolean(this.#tokens.firstChild);
    return this.#markdown.show(answer, !status);
  }

  /** `ways` lead on from its `failure` or its cut. `branches` switch to each of its siblings. */
  finish({ retry, edit, failure, ways, remarks, branches }) {
    const turn = this.#turn;
    const state = JSON.stringify([turn.state, turn.figures, failure, ways, remarks, branches.map(Boolean)]);
    if (state === this.#shown) return this.update(); // new buttons would lose the focus, and a click
    this.#shown = state;
    this.element.classList.toggle("left-out", remarks.length > 0);
    fill(this.#notes, notes(turn, failure, ways, remarks));
    const editButton = iconButton("edit", labels.edit, edit);
    editButton.classList.add("edit");
    fill(this.#actions, [
      branches.length > 1 && switcher(branches),
      turn.answer && copyButton(labels.copy, turn.answer),
      ...(failure ? [] : [iconButton("retry", labels.retry, retry), editButton]),
      turn.tokens.length && this.#tokenButton(),
      make("span.figures", { title: turn.figures.model ?? "" }, ...figures(turn.figures, turn.failure)),
    ]);
    return this.update();
  }

  #tokenButton() {
    const ariaPressed = String(Boolean(this.#tokens.firstChild));
    const button = make("button.icon", { ariaPressed }, icon("tokens"), labels.probabilities);
    button.onclick = () => {
      const shown = button.ariaPressed === "false";
      button.ariaPressed = String(shown);
      this.#markdown.element.hidden = shown;
      fill(this.#tokens, [shown && tokenView(this.#turn.tokens)]);
      this.#tokens.querySelector(".tokens")?.focus();
    };
    return button;
  }
}

function switcher(branches) {
  const place = branches.indexOf(false);
  const step = (name, title, onclick) => {
    const button = Object.assign(iconButton(name, title, onclick), { disabled: !onclick });
    button.classList.add("repeats");
    return button;
  };
  return make(
    "span.branches",
    {},
    step("back", labels.earlierBranch, branches[place - 1]),
    `${figure(place + 1)} / ${figure(branches.length)}`,
    step("forward", labels.laterBranch, branches[place + 1]),
  );
}

function notes({ state, answer, warnings, cutShort, declined }, failure, ways, remarks) {
  const asides = [
    [state === "stopped" && labels.stopped],
    [["interrupted", "running"].includes(state) && labels.interrupted],
    [cutShort && labels.cutShort, failure ? [] : ways],
    [state === "done" && !answer.trim() && !cutShort && !declined && labels.silent],
    ...remarks,
  ];
  const button = ([label, onclick]) => make("button.plain", { onclick }, label);
  return [
    declined && make("p.declined", {}, labels.declined),
    ...warnings.map(warningNotice),
    failure && failureNotice(failure, labels.failures[failure.kind], ways),
    ...asides.map(([text, others = []]) => text && make("p.aside", {}, text, ...others.map(button))),
  ];
}

function figures({ length, speed, wait, seed }, failure) {
  const parts = [
    length && labels.length(figure(length)),
    speed && labels.writing(figure(speed, 1)),
    wait && labels.firstToken(figure(wait, wait < 1 ? 2 : 1)),
    (length || !failure) && seed !== undefined && labels.seeded(seed),
  ];
  return parts.filter(Boolean).flatMap((part, place) => [place && " · ", make("span", {}, part)]);
}
