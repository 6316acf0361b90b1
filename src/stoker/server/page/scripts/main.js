// Starts the page, and switches between its two views.

import { Asking } from "./asking.js";
import { isPicture } from "./attachments.js";
import { Chat } from "./chat.js";
import { ignoreDoubleClicks } from "./clicks.js";
import { find } from "./dom.js";
import { startHistory } from "./history.js";
import { labelPage, labels } from "./labels.js";
import { startModels } from "./models.js";
import { askForKey, look, server } from "./server.js";
import { chosenModel, startSettings } from "./settings.js";
import { startShelf } from "./shelf.js";
import { carryOver } from "./transfer.js";

labelPage();
ignoreDoubleClicks();
const conversations = { chat: new Chat(), documents: new Asking() };
const current = () => (location.hash === "#documents" ? "documents" : "chat");

function showView() {
  for (const name of Object.keys(conversations)) {
    find(`#${name}-view`).hidden = name !== current();
    find(`nav [href="#${name}"]`).ariaCurrent = name === current() ? "page" : null;
  }
  conversations[current()].pane.focus();
}

function showModel() {
  const model = chosenModel();
  find("#model-name span").textContent = model?.id.split("/").at(-1) ?? labels.models;
  find("#model-name").classList.toggle("loaded", Boolean(model?.loaded) && server.open);
  conversations.chat.changed();
}

function drawAll() {
  for (const conversation of Object.values(conversations)) conversation.draw(true);
}

// While the server is away or wants a key, replies are drawn unformatted.
let wasOpen = true;
server.addEventListener("change", () => {
  if (server.open && !wasOpen) drawAll();
  wasOpen = server.open;
});

addEventListener("hashchange", showView);
document.addEventListener("visibilitychange", () => document.hidden || look());
find("#clear").onclick = () => conversations[current()].open();
startSettings(showModel);
startHistory(() => conversations[current()]);
startModels();
startShelf((files, hasFolder) => {
  if (current() !== "chat" || hasFolder) return files;
  conversations.chat.attachments.add(files.filter(isPicture));
  return files.filter((file) => !isPicture(file));
});
const uncarried = await carryOver();
for (const { keeper, kind } of Object.values(conversations)) {
  await keeper.resume();
  keeper.tree = uncarried[kind] ?? keeper.tree;
}
document.body.inert = false; // until here, a message would have gone to no conversation
showView();
drawAll();
if ((await look()) === "key") askForKey();
else conversations.chat.reviewLast();
