// The server's causes and warnings, as a reader is shown them: in the page's language, with no storage path.

import chinese from "./causes-zh.js";
import { isChinese } from "./labels.js";

const UPLOADS = /(?:[A-Za-z]:|\\)?[\\/](?:[^\\/\n]+[\\/])*?[^\\/\n]+\.documents[\\/]/g;
const LONGEST = 1000; // characters: matching is quadratic
const escaped = (text) => text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
const letters = (english) => english.replaceAll("{}", "").length;

// The longest first, since a short one may be the end of a long one.
const PATTERNS = Object.entries(chinese)
  .sort(([one], [other]) => letters(other) - letters(one))
  .map(([english, words]) => [new RegExp(`^${english.split("{}").map(escaped).join("(.*?)")}$`, "s"), words]);

export const fileName = (path) => path.split(/[\\/]/).at(-1);

export function worded(message) {
  if (message.length > LONGEST) return message;
  const text = message.replace(UPLOADS, "");
  return isChinese ? translated(text.replace(/^messages: /, "")) : text;
}

/** What fills a gap may be a message itself, and so may each sentence. What is not known stays. */
function translated(text) {
  for (const [pattern, words] of PATTERNS) {
    const gaps = pattern.exec(text)?.slice(1);
    if (gaps) return words.replace(/\{(\d)\}/g, (_, place) => translated(gaps[place]));
  }
  const end = text.search(/(?<=\.) (?=[A-Z])/);
  return end < 0 ? text : `${translated(text.slice(0, end))} ${translated(text.slice(end + 1))}`;
}
