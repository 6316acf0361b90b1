// Editing a message in its place.

import { make } from "./dom.js";
import { labels } from "./labels.js";
import { whenKeyed } from "./pane.js";

/** `onSend` gives whether it took the text. */
export function editor(text, { onChange, onSend, onEnd }) {
  const rows = Math.min(12, text.split("\n").length + Math.ceil(text.length / 80));
  const input = make("textarea", { value: text, rows, dir: "auto", ariaLabel: labels.edit });
  const form = make(
    "form.editor",
    {},
    input,
    make("button.plain", { type: "button", onclick: onEnd }, labels.cancel),
    make("button.primary", {}, labels.sendEdited),
  );
  input.oninput = () => onChange(input.value);
  form.onsubmit = (event) => {
    event.preventDefault();
    if (input.value.trim() && onSend(input.value.toWellFormed())) onEnd();
  };
  whenKeyed(input, onEnd);
  return form;
}
