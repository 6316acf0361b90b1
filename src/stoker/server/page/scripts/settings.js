// The settings sheet. Its fields are the settings, and the numeric ones have the API's names.

import { closeFromOutside } from "./clicks.js";
import { find } from "./dom.js";
import { server } from "./server.js";
import { forGood } from "./storage.js";

const dialog = find("#settings");
const form = find("form", dialog);
const fields = [...form.querySelectorAll("[name]")];
const property = (field) => (field.type === "checkbox" ? "checked" : "value");
const kept = { ...forGood.read("settings") };
let onChange;

export const setting = (name) => form.elements[name][property(form.elements[name])];

export const chosenModel = () => server.models.find((model) => model.id === kept.model) ?? server.models[0];

/** The model, and the numbers that are filled in. */
export function requestSettings() {
  const numbers = fields.filter((field) => field.type === "number" && field.value);
  return { model: chosenModel()?.id, ...Object.fromEntries(numbers.map((f) => [f.name, f.valueAsNumber])) };
}

/** If not, the sheet opens at the wrong value. */
export function settingsAreValid() {
  if (!form.checkValidity()) dialog.showModal();
  return form.reportValidity();
}

export function choose(model) {
  kept.model = model;
  forGood.write("settings", { ...forGood.read("settings"), model });
  onChange();
}

export function startSettings(listener) {
  onChange = () => {
    document.documentElement.dataset.theme = setting("theme");
    listener();
  };
  const values = () => Object.fromEntries(fields.map(({ name }) => [name, setting(name)]));
  const show = (given) => fields.forEach((field) => field.name in given && (field[property(field)] = given[field.name]));
  const keep = (changed) => {
    forGood.write("settings", { ...forGood.read("settings"), ...changed });
    onChange();
  };
  const undo = find("#undo-reset");
  show(kept);
  forGood.whenAnotherTabWrites("settings", (given) => {
    show({ ...given }); // or the next key here would put the old text back
    onChange();
  });
  form.oninput = ({ target: { name } }) => keep({ [name]: setting(name) });
  find("#reset-settings").onclick = () => {
    const before = values();
    form.reset();
    keep(values());
    if (JSON.stringify(before) === JSON.stringify(values())) return;
    undo.hidden = false;
    undo.onclick = () => {
      show(before);
      keep(before);
      undo.hidden = true;
      find("#reset-settings").focus();
    };
  };
  find("#open-settings").onclick = () => dialog.showModal();
  closeFromOutside(dialog);
  server.addEventListener("change", onChange);
  onChange();
}
