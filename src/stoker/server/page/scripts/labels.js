// The page's words, in the first of the browser's languages that it has.

import { icon } from "./dom.js";
import en from "./labels-en.js";
import zh from "./labels-zh.js";

const LANGUAGES = { en, zh };
const language = navigator.languages.find((tag) => Object.hasOwn(LANGUAGES, tag.split("-")[0])) ?? "en";

export const isChinese = language.startsWith("zh");
export const labels = LANGUAGES[language.split("-")[0]];

export const figure = (value, digits = 0) =>
  value.toLocaleString(language, { minimumFractionDigits: digits, maximumFractionDigits: digits });

export function size(bytes) {
  const [unit, scale] = bytes >= 1e9 ? ["GB", 1e9] : bytes >= 1e6 ? ["MB", 1e6] : ["kB", 1e3];
  return `${figure(bytes / scale, bytes < 10 * scale ? 1 : 0)} ${unit}`;
}

export const moment = (time) => new Date(time).toLocaleString(language, { dateStyle: "medium", timeStyle: "short" });

export function labelPage() {
  document.documentElement.lang = language;
  for (const element of document.querySelectorAll("[data-text], [data-name], [data-hint]")) {
    const { text, name, hint } = element.dataset;
    if (text) element.textContent = labels[text];
    if (name) element.ariaLabel = labels[name];
    if (hint) element.placeholder = labels[hint];
  }
  for (const button of document.querySelectorAll("[data-icon]")) {
    button.prepend(icon(button.dataset.icon));
    button.title = button.ariaLabel ?? "";
  }
}
