// Editing a message in its place.

import { removable } from "./attachments.js";
import { fill, make } from "./dom.js";
import { labels } from "./labels.js";
import { whenKeyed } from "./pane.js";

/** `onSend` gives whether it took the text. */
export function editor(text, images, { onChange, onSend, onEnd }) {
  const rows = Math.min(12, text.split("\n").length + Math.ceil(text.length / 80));
  const input = make("textarea", { value: text, rows, dir: "auto", ariaLabel: labels.edit });
  const list = make("div.images");
  const show = (kept) => fill(list, removable((images = kept), show));
  show(images);
  const form = make(
    "form.editor",
    {},
    list,
    input,
    make("button.plain", { type: "button", onclick: onEnd }, labels.cancel),
    make("button.primary", {}, labels.sendEdited),
  );
  input.oninput = () => onChange(input.value);
  form.onsubmit = (event) => {
    event.preventDefault();
    const question = input.value.toWellFormed();
    if ((question.trim() || images.length) && onSend({ question, images })) onEnd();
  };
  whenKeyed(input, onEnd);
  return form;
}
