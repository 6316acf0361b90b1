// The list of a view's conversations: finding, opening, renaming, deleting, exporting and importing.

import { closeFromOutside } from "./clicks.js";
import { drop, keep, readHeads, readTurns, rename, whenAnotherTabWrites } from "./database.js";
import { fill, find, iconButton, make } from "./dom.js";
import { figure, labels, moment } from "./labels.js";
import { notice } from "./notices.js";
import { exportFile, importFile } from "./transfer.js";

const MOST_LISTED = 200;
const AROUND = 30; // characters before a match
const dialog = find("#history");
const [search, list, report] = ["[type=search]", "ul", ".report"].map((part) => find(part, dialog));
const folded = (text) => text.normalize("NFKC").toLowerCase();
const undoable = () => [...report.children].filter((told) => find("button", told));
let current; // gives the view's Conversation
let drawings = 0;

export function startHistory(conversation) {
  current = conversation;
  find("#open-history").onclick = () => {
    search.value = "";
    fill(report, undoable());
    dialog.showModal();
    draw();
  };
  search.oninput = draw;
  find(".title button", dialog).onclick = () => dialog.close();
  closeFromOutside(dialog);
  whenAnotherTabWrites(() => dialog.open && !find("input", list) && draw());
  find("#export-all").onclick = async () => exportFile(await readHeads(), labels.conversations);
  const picker = find("[type=file]", dialog);
  find("#import").onclick = () => picker.click();
  picker.onchange = async () => {
    const files = [...picker.files];
    picker.value = "";
    fill(report, [...undoable(), ...(await Promise.all(files.map(imported)))]);
    draw();
  };
}

const imported = (file) =>
  importFile(file).then(
    (heads) => notice("good", labels.imported(figure(heads.length))),
    (error) => notice("bad", labels.notImported(file.name), error.message),
  );

async function draw() {
  const [drawing, sought] = [++drawings, folded(search.value.trim())];
  const rows = [];
  for (const head of (await readHeads()).filter(({ kind }) => kind === current().kind)) {
    const match = sought && (await matchIn(head, sought));
    if (drawing !== drawings) return;
    if (rows.length === MOST_LISTED) {
      rows.push(make("li.aside", {}, labels.searchOlder));
      break;
    }
    if (!sought || match) rows.push(row(head, match || {}));
  }
  fill(list, rows.length ? rows : [make("li.aside", {}, sought ? labels.noMatch : labels.noConversations)]);
}

/** In any branch, which is then the one to open. */
async function matchIn(head, sought) {
  if (folded(head.title).includes(sought)) return {};
  for (const { id, question, answer } of await readTurns(head.id)) {
    const text = `${question} ${answer}`.normalize("NFKC");
    const at = folded(text).indexOf(sought);
    if (at >= 0) return { leaf: id, excerpt: text.slice(Math.max(0, at - AROUND), at + 3 * AROUND).toWellFormed() };
  }
}

function row(head, { leaf = head.leaf, excerpt }) {
  const onclick = () => {
    dialog.close();
    if (!ariaCurrent || excerpt) current().open({ ...head, leaf }); // which would stop its reply
  };
  const ariaCurrent = head.id === current().tree.head.id ? "true" : null;
  const name = [make("span", { dir: "auto" }, head.title), make("small", {}, excerpt ?? moment(head.changed))];
  const item = make(
    "li",
    {},
    make("button.name", { onclick, ariaCurrent }, ...name),
    iconButton("edit", labels.rename(head.title), () => renaming(head, item)),
    iconButton("download", labels.export(head.title), () => exportFile([head], head.title)),
    iconButton("remove", labels.delete(head.title), () => remove(head)),
  );
  return item;
}

function renaming(head, item) {
  const input = make("input", { value: head.title, ariaLabel: labels.title, maxLength: 200 });
  const end = async (title) => {
    input.onblur = null;
    if (title && !(await rename(head.id, title))) report.append(notice("bad", labels.notKept));
    await draw();
    search.focus();
  };
  input.onblur = () => end(input.value.trim());
  input.onkeydown = (event) => {
    if (event.isComposing || !["Enter", "Escape"].includes(event.key)) return;
    event.preventDefault();
    end(event.key === "Enter" && input.value.trim());
  };
  fill(item, [input]);
  input.select();
}

async function remove(head) {
  const wasOpen = head.id === current().tree.head.id;
  if (wasOpen) await current().open();
  const turns = await readTurns(head.id);
  await drop(head.id);
  const undo = async () => {
    if (!(await keep(head, turns))) return report.append(notice("bad", labels.notKept));
    told.remove();
    if (wasOpen) await current().open(head);
    draw();
  };
  const told = report.appendChild(notice("good", labels.deleted(head.title), "", [[labels.undo, undo]]));
  find("button", told).focus();
  draw();
}
