// A reply token by token, with each one's probability and alternatives.

import { fill, make } from "./dom.js";
import { figure, labels } from "./labels.js";

const SHADES = [
  [0.8, "likely", "≥ 80%"],
  [0.4, "fair", "≥ 40%"],
  [0.1, "doubtful", "≥ 10%"],
  [0, "unlikely", "< 10%"],
];
const STEPS = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -10, ArrowDown: 10, Home: -Infinity, End: Infinity };
const MARGIN = 8; // pixels
const TIGHT_PIXELS = 280; // the height of a view that needs a smaller card
let views = 0;

/** Turns the API's entries into what is kept. A character can span tokens, and goes with its last. */
export function tokenReader() {
  const decoder = new TextDecoder("utf-8", { ignoreBOM: true });
  return (entry) => {
    const text = entry.bytes ? decoder.decode(Uint8Array.from(entry.bytes), { stream: true }) : entry.token;
    const chosen = choice(entry);
    const others = entry.top_logprobs.map(choice).filter(([name]) => name !== chosen[0]);
    return { text, choices: [chosen, ...others] };
  };
}

function choice({ token, bytes, logprob }) {
  return [bytes?.length ? spelling(bytes) : token, Number(Math.exp(logprob).toPrecision(4))];
}

function spelling(bytes) {
  try {
    return new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(Uint8Array.from(bytes));
  } catch {
    return bytes.map((byte) => `\\x${byte.toString(16).padStart(2, "0")}`).join("");
  }
}

const percent = (share) => (share < 0.001 ? `< ${figure(0.1, 1)}%` : `${figure(100 * share, 1)}%`);
const visible = (name) => name.replaceAll(" ", "␣").replaceAll("\n", "↵").replaceAll("\t", "⇥");

export function tokenView(tokens) {
  const id = `tokens-${views++}`;
  const list = make("div.tokens", {
    tabIndex: 0,
    role: "listbox",
    ariaLabel: labels.probabilities,
    dir: "auto",
  });
  const card = make("div.alternatives", { hidden: true, ariaHidden: "true" });
  const spans = tokens.map((token, place) => tokenSpan(token, `${id}-${place}`));
  let current = 0;

  function select(place) {
    spans[current].ariaSelected = "false";
    current = Math.max(0, Math.min(place, spans.length - 1));
    spans[current].ariaSelected = "true";
    list.setAttribute("aria-activedescendant", spans[current].id);
    fill(card, [make("p", {}, labels.candidates), ...rows(tokens[current].choices)]).hidden = false;
    placeBeside(card, spans[current]);
  }

  function hide() {
    card.hidden = true;
    spans[current].ariaSelected = "false";
  }

  list.onpointerover = list.onclick = ({ target }) => target !== list && select(spans.indexOf(target));
  list.onpointerleave = ({ pointerType }) => pointerType === "mouse" && hide();
  list.onfocus = () => select(current);
  list.onblur = hide;
  list.onkeydown = (event) => {
    if (event.key === "Escape") hide();
    if (!(event.key in STEPS)) return;
    event.preventDefault();
    select(current + STEPS[event.key]);
    spans[current].scrollIntoView({ block: "nearest" });
    placeBeside(card, spans[current]);
  };
  const shades = SHADES.map(([, shade, range]) => make(`span.${shade}`, {}, range));
  const legend = make("div.legend", {}, ...shades, make("p", {}, labels.tokenHelp));
  return make("div.token-view", {}, fill(list, spans), legend, card);
}

function tokenSpan({ text, choices }, id) {
  const [, shade] = SHADES.find(([least]) => choices[0][1] >= least);
  const ariaLabel = choices.map(([name, share]) => `${visible(name)} ${percent(share)}`).join(", ");
  return make(`span.${shade}`, { id, role: "option", ariaLabel }, text.replaceAll("\n", "↵\n") || "·");
}

function rows(choices) {
  const likeliestFirst = [...choices].sort((one, other) => other[1] - one[1]);
  return likeliestFirst.map((each) => {
    const [name, share] = each;
    const parts = [make("code", {}, visible(name)), make("span", {}, percent(share))];
    const row = make(each === choices[0] ? "div.chosen" : "div", {}, ...parts);
    row.style.setProperty("--share", `${100 * share}%`);
    return row;
  });
}

/** Below the token where there is room, or above it, or else beside it. It scrolls with the tokens. */
function placeBeside(card, span) {
  const [token] = span.getClientRects();
  const [frame, view] = [card.parentElement, span.closest(".scroller")].map((part) => part.getBoundingClientRect());
  card.classList.toggle("tight", view.height < TIGHT_PIXELS);
  const [width, height] = [card.offsetWidth, card.offsetHeight];
  const tops = [token.bottom + MARGIN, token.top - MARGIN - height];
  const top = tops.find((each) => each >= view.top && each + height <= view.bottom);
  const beside = token.right + MARGIN + width <= frame.right ? token.right + MARGIN : token.left - MARGIN - width;
  const left = top === undefined ? Math.max(beside, frame.left) : Math.min(token.left, frame.right - width);
  card.style.left = `${left - frame.left}px`;
  card.style.top = `${(top ?? Math.max(view.top, Math.min(token.top, view.bottom - height))) - frame.top}px`;
}
