// Adding files to the library, and telling how it went with each.

import { Failure, requestJson, withKey } from "./api.js";
import { fill, find, iconButton, make } from "./dom.js";
import { figure, labels } from "./labels.js";
import { failureNotice, warningNotice } from "./notices.js";
import { askForKey } from "./server.js";

export const address = (name) => `v1/documents/${encodeURIComponent(name)}`;
const reports = find("#reports");
let queue = Promise.resolve();
let waiting = 0;

addEventListener("beforeunload", (event) => waiting && event.preventDefault());

/** `list` shows the library's documents, and gives them. */
export function upload(files, list) {
  if (!waiting) fill(reports, []);
  waiting += 1;
  queue = queue.then(() => addEach(files, list)).finally(() => (waiting -= 1));
}

async function addEach(files, list) {
  const status = reports.appendChild(make("p.waiting"));
  const present = new Set((await list()).map(({ name }) => name));
  const isPresent = (file) => present.has(file.name.normalize());
  const replaces = files.some(isPresent) && (await askToReplace(files.filter(isPresent)));
  const counts = { added: 0, replaced: 0, skipped: 0, failed: 0 };
  const names = new Set();
  let lockedOut; // the key is asked for once, not once a file
  for (const [place, file] of files.entries()) {
    status.textContent = labels.adding(file.name, figure(place + 1), figure(files.length));
    try {
      if (isPresent(file) && !replaces) {
        counts.skipped += 1;
        continue;
      }
      if (lockedOut) throw lockedOut;
      if (names.has(file.name)) throw new Failure("refused", labels.sameName);
      names.add(file.name);
      reports.append(...(await send(file)).warnings.map(warningNotice));
      counts[isPresent(file) ? "replaced" : "added"] += 1;
    } catch (error) {
      if (error.kind === "key") lockedOut = error;
      reports.append(failureNotice(error, labels.notAdded(file.name)));
      counts.failed += 1;
    }
  }
  await list();
  const dismiss = iconButton("close", labels.dismiss, () => {
    fill(reports, [...reports.querySelectorAll(".waiting")]);
    find("#add-documents").focus();
  });
  const parts = Object.entries(counts).filter(([, count]) => count);
  const told = parts.map(([outcome, count]) => labels.outcomes[outcome](figure(count))).join(" ");
  const summary = make(counts.failed ? "p.outcome.bad" : "p.outcome.aside", {}, told || labels.noFiles, dismiss);
  status.replaceWith(summary);
  summary.scrollIntoView({ block: "nearest" });
}

async function send(file) {
  try {
    await file.slice(0, 1).arrayBuffer(); // to `fetch`, this fault looks like a lost connection
  } catch {
    throw new Failure("refused", labels.unreadable);
  }
  return withKey(() => requestJson(address(file.name), { method: "PUT", body: file }), askForKey);
}

function askToReplace(files) {
  const dialog = find("#replace");
  find("p", dialog).textContent = labels.present(figure(files.length), files[0].name);
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "replace")));
}
