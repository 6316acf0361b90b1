// Telling the user something: in place, in passing, or through a screen reader alone.

import { worded } from "./causes.js";
import { fill, find, make } from "./dom.js";
import { labels, size } from "./labels.js";

const TOAST_MILLISECONDS = 12_000;
let toastTimer;

/** `ways` are the ways out, each a label and an action. */
export function notice(tone, title, detail, ways = []) {
  const buttons = ways.map(([label, onclick]) => make("button.plain", { onclick }, label));
  return make(
    `div.notice.${tone}`,
    {},
    make("strong", {}, title),
    detail && make("p", {}, detail),
    buttons.length && make("div.ways", {}, ...buttons),
  );
}

/** Some of the server's messages are for programs, and a reader is told what to do instead. */
export function failureNotice({ kind, message }, title = labels.failures[kind], ways = []) {
  const limit = kind === "large" && Number(message.replace(/\D/g, ""));
  const detail = limit ? labels.tooLarge(size(limit)) : (labels.helps[kind] ?? worded(message));
  return notice("bad", title, detail, ways);
}

export const warningNotice = (warning) => notice("warn", labels.warning, worded(warning));

export function toast(text, undo) {
  const onclick = () => {
    hideToast();
    undo();
  };
  fill(find("#toast"), [text, undo && make("button", { onclick }, labels.undo)]);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(hideToast, TOAST_MILLISECONDS);
}

export const hideToast = () => fill(find("#toast"), []);

export const announce = (text) => fill(find("#announcer"), [make("p", {}, text)]);
