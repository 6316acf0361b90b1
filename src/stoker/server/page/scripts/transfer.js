// Conversations from and to elsewhere: files, and what version 1 of the page stored.

import { keep, readTurns } from "./database.js";
import { make } from "./dom.js";
import { labels } from "./labels.js";
import { forGood } from "./storage.js";
import { Tree, newTurn, titleOf } from "./turns.js";

const FORMAT = "stoker conversations";
const VERSION = 2;
const KINDS = ["chat", "asking"];
const LARGEST_FILE = 500e6;

export async function exportFile(heads, name) {
  const whole = async (head) => ({ ...head, turns: await readTurns(head.id) });
  const conversations = await Promise.all(heads.map(whole));
  const file = new Blob([JSON.stringify({ format: FORMAT, version: VERSION, conversations })]);
  const href = URL.createObjectURL(new Blob([file], { type: "application/json" }));
  make("a", { href, download: `${name}.json` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** Adds what is new and changes no turn that is here. Gives the conversations' heads, or throws the cause. */
export async function importFile(file) {
  if (file.size > LARGEST_FILE) throw new Error(labels.importTooLarge);
  const parsed = await new Response(file).json().catch(() => null);
  if (parsed?.format !== FORMAT) throw new Error(labels.notAnExport);
  if (parsed.version > VERSION) throw new Error(labels.newerExport);
  if (!every(parsed.conversations, isConversation)) throw new Error(labels.damagedExport);
  for (const { id, kind, title, changed, leaf, turns } of parsed.conversations) {
    if (!(await keep({ id, kind, title, changed, leaf }, [], turns.map(ended)))) throw new Error(labels.notKept);
  }
  return parsed.conversations;
}

const ended = (turn) => ({ ...newTurn(), ...turn, ...(turn.state === "running" && { state: "interrupted" }) });
const every = (list, test) => Array.isArray(list) && list.every(test);
const isText = (value) => typeof value === "string";
const isOptional = (value, test) => value === null || value === undefined || test(value);

function isConversation(each) {
  const { id, kind, title, changed, turns } = each ?? {};
  if (!isText(id) || !KINDS.includes(kind) || !isText(title) || !Number.isFinite(changed)) return false;
  if (!every(turns, isTurn)) return false;
  // Each must be reached from a first turn, or it would never be shown.
  const following = Map.groupBy(turns, (turn) => turn.parent);
  const reached = new Set([null]);
  for (const parent of reached) for (const turn of following.get(parent) ?? []) reached.add(turn.id);
  return reached.size === turns.length + 1;
}

function isTurn(given) {
  const turn = { ...newTurn(), ...given };
  const isChoice = (choice) => Array.isArray(choice) && isText(choice[0]) && Number.isFinite(choice[1]) && choice[1] >= 0;
  const isPlaced = (each) => isText(each?.source) && [each.lines, each.rows].every((span) => isOptional(span, Array.isArray));
  return (
    [given?.id, turn.question, turn.answer, turn.reasoning, turn.state].every(isText) &&
    [turn.made, turn.skips].every(Number.isFinite) &&
    every(turn.images, (image) => isText(image) && image.startsWith("data:image/")) &&
    every(turn.warnings, isText) &&
    every(turn.tokens, (token) => isText(token?.text) && every(token.choices, isChoice) && token.choices.length) &&
    every(turn.citations, (citation) => isPlaced(citation) && isText(citation.passage?.text)) &&
    every(turn.nearest, (passage) => isPlaced(passage) && isText(passage.text)) &&
    turn.figures instanceof Object &&
    isOptional(turn.failure, (failure) => isText(failure.kind) && isText(failure.message))
  );
}

/** The old list stays until the database has it. Gives those that it could not take, to be shown anyway. */
export async function carryOver() {
  const left = {};
  for (const kind of KINDS) {
    const old = forGood.read(kind);
    const listed = (Array.isArray(old) ? old : []).filter((turn) => isText(turn?.question));
    if (!listed.length) continue;
    // Ids follow from the content, so two tabs that start together make one conversation.
    const id = `${kind}-${hashOf(JSON.stringify(old))}`;
    const skips = listed.findLastIndex((turn) => turn.leftOut) + 1;
    const turns = listed.map(({ leftOut, ...turn }, place) => ({
      ...ended(turn),
      id: String(place),
      parent: place ? String(place - 1) : null,
      skips: Math.min(skips, place),
    }));
    const head = { id, kind, title: titleOf(turns[0].question), changed: Date.now(), leaf: turns.at(-1).id };
    if (await keep(head, [], turns)) forGood.remove(kind);
    else left[kind] = new Tree(head, turns);
  }
  return left;
}

function hashOf(text) {
  let hash = 0;
  for (let place = 0; place < text.length; place++) hash = (Math.imul(hash, 31) + text.charCodeAt(place)) >>> 0;
  return `${text.length}-${hash.toString(36)}`;
}
