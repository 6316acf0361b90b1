// The library's documents: listing, adding and removing.

import { request, requestJson, withKey } from "./api.js";
import { fileName, worded } from "./causes.js";
import { fill, find, icon, iconButton, make } from "./dom.js";
import { whenDropped } from "./dropping.js";
import { figure, labels } from "./labels.js";
import { failureNotice } from "./notices.js";
import { askForKey, server } from "./server.js";
import { address, upload } from "./uploads.js";

const MOST_LISTED = 200;
const FILTER_FROM = 10;
const reports = find("#reports");
let documents = [];

/** `leftOver` is offered what is dropped first, and gives what it did not take. */
export function startShelf(leftOver) {
  const picker = find("#picker");
  find("#add-documents").onclick = () => picker.click();
  picker.onchange = () => {
    add([...picker.files]);
    picker.value = ""; // or picking the same file again would do nothing
  };
  whenDropped((files, hasFolder) => {
    const rest = leftOver(files, hasFolder);
    if (rest.length || !files.length) add(rest);
  });
  find("#filter").oninput = draw;
  // Where the list lies above the answers, it makes room for them.
  const makeRoom = () => find("#asking").offsetLeft === 0 && (find("#shelf details").open = false);
  find("#asking .composer textarea").addEventListener("input", makeRoom);
  server.addEventListener("change", showShelf);
  addEventListener("hashchange", showShelf);
}

function showShelf() {
  const lacking = server.library === false;
  find("#no-library").hidden = !lacking;
  find("#shelf").hidden = find("#asking").hidden = lacking;
  if (server.library && server.open && location.hash === "#documents") list();
}

async function list() {
  try {
    ({ documents } = await requestJson("v1/documents"));
    draw();
  } catch (error) {
    reports.append(failureNotice(error));
  }
  return documents;
}

function draw() {
  const filter = find("#filter");
  filter.hidden = documents.length < FILTER_FROM;
  const sought = filter.hidden ? "" : filter.value.toLowerCase();
  const found = documents.filter((each) => (each.name ?? each.source).toLowerCase().includes(sought));
  const more =
    found.length > MOST_LISTED && make("li.aside", {}, labels.more(figure(found.length - MOST_LISTED)));
  fill(find("#document-list"), [...found.slice(0, MOST_LISTED).map(row), more]);
  find("#document-count").textContent = figure(documents.length);
}

/** Only an uploaded document has a name, and can be removed from here. */
function row({ name, source, passages, warnings }) {
  const details = [
    make("small", {}, labels.passages(figure(passages))),
    ...warnings.map((w) => make("small.warn", {}, worded(w))),
  ];
  return make(
    "li",
    {},
    icon("file"),
    make("div", { title: name ?? source }, name ?? fileName(source), ...details),
    name && iconButton("remove", labels.remove(name), () => remove(name)),
  );
}

async function remove(name) {
  if (!confirm(labels.confirmRemove(name))) return;
  try {
    await withKey(() => request(address(name), { method: "DELETE" }), askForKey);
    fill(reports, [make("p.aside", {}, labels.removed(name))]);
  } catch (error) {
    fill(reports, [failureNotice(error)]);
  }
  find("#add-documents").focus();
  await list();
}

function add(files) {
  location.hash = "#documents";
  if (server.library === false) return;
  find("#shelf details").open = true;
  upload(files, list);
}
