// Choosing among the server's models, and pulling another into its store.

import { Failure, lines, request, withKey } from "./api.js";
import { closeFromOutside } from "./clicks.js";
import { fill, find, make } from "./dom.js";
import { labels, size } from "./labels.js";
import { failureNotice, notice } from "./notices.js";
import { askForKey, look, server } from "./server.js";
import { choose, chosenModel } from "./settings.js";

const dialog = find("#models");
const [form, report, bar, stop] = ["form", ".report", "progress", ".stop"].map((part) => find(part, dialog));
let pulling = null; // its AbortController

export function startModels() {
  find("#model-name").onclick = () => {
    dialog.showModal();
    look();
  };
  find(".title button", dialog).onclick = () => dialog.close();
  closeFromOutside(dialog);
  stop.onclick = () => pulling.abort();
  form.onsubmit = (event) => {
    event.preventDefault();
    if (!pulling) pull(form.elements.name.value.trim());
  };
  addEventListener("beforeunload", (event) => pulling && event.preventDefault());
  server.addEventListener("change", draw);
}

function draw() {
  const row = ({ id, loaded }) => {
    const onclick = () => {
      choose(id);
      draw();
      dialog.close();
    };
    const ariaCurrent = id === chosenModel()?.id ? "true" : null;
    const name = [make("span", {}, id), loaded && make("small", {}, labels.inMemory)];
    return make("li", {}, make("button.name", { onclick, ariaCurrent }, ...name));
  };
  fill(find("ul", dialog), server.models.map(row));
}

async function pull(model) {
  const { signal } = (pulling = new AbortController());
  const before = new Set(server.models.map(({ id }) => id));
  bar.hidden = stop.hidden = false;
  bar.removeAttribute("value");
  const status = make("p.waiting", {}, labels.pulling(model));
  fill(report, [status]);
  try {
    const response = await withKey(() => request("api/pull", { body: { model }, signal }), askForKey);
    for await (const { error, status: step, completed, total } of steps(response)) {
      if (error) throw new Failure("refused", error);
      if (step === "success") break;
      if (!total) continue;
      bar.value = completed / total;
      const done = total > 1e5 ? `${size(completed)} / ${size(total)}` : `${Math.floor(100 * bar.value)}%`;
      status.textContent = `${labels.pulling(model)} ${done}`;
    }
    await look();
    const added = server.models.find(({ id }) => !before.has(id));
    if (added) choose(added.id);
    form.reset();
    fill(report, [notice("good", labels.pulled(model))]);
  } catch (error) {
    const told = signal.aborted ? notice("good", labels.pullStopped) : failureNotice(error, labels.notPulled(model));
    fill(report, [told]);
  }
  pulling = null;
  bar.hidden = stop.hidden = true;
  draw();
}

async function* steps(response) {
  for await (const line of lines(response)) if (line.trim()) yield JSON.parse(line);
}
