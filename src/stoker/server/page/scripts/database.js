// The conversations in the browser's database. A turn is a record of its own, and only the tab that
// asked writes it, so two tabs never overwrite each other.

const channel = new BroadcastChannel("stoker.conversations");

const outcome = (request) =>
  new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });

async function open() {
  const request = indexedDB.open("stoker", 2);
  request.onupgradeneeded = () => {
    request.result.createObjectStore("conversations", { keyPath: "id" });
    request.result.createObjectStore("turns", { keyPath: ["conversation", "id"] });
  };
  return outcome(request);
}

const database = await open().catch(() => null); // it may be forbidden, and the page works without it
const within = (id) => IDBKeyRange.bound([id], [id, []]);
const read = async (store, query) => (database ? outcome(query(database.transaction(store).objectStore(store))) : null);

/** All of `change` is kept, or none. Resolves to which. */
async function write(change) {
  try {
    const transaction = database.transaction(["conversations", "turns"], "readwrite");
    const ended = new Promise((resolve) => {
      transaction.oncomplete = () => resolve(true);
      transaction.onabort = () => resolve(false);
    });
    await change(transaction.objectStore("conversations"), transaction.objectStore("turns"));
    if (!(await ended)) return false;
    channel.postMessage(null);
    return true;
  } catch {
    return false;
  }
}

/** The latest first. A head is a conversation without its turns. */
export async function readHeads() {
  const heads = (await read("conversations", (store) => store.getAll())) ?? [];
  return heads.sort((one, other) => other.changed - one.changed);
}

export const readTurns = async (id) => (await read("turns", (store) => store.getAll(within(id)))) ?? [];

/** Writes `changed`, and those of `others` that are missing, as after a deletion in another tab. */
export const keep = (head, changed, others = []) =>
  write(async (heads, turns) => {
    const stored = await outcome(heads.get(head.id));
    const present = new Set((await outcome(turns.getAllKeys(within(head.id)))).map(([, id]) => id));
    const isNewer = !stored || head.changed >= stored.changed;
    if (isNewer) heads.put({ ...head, title: stored?.title ?? head.title });
    for (const turn of [...others.filter(({ id }) => !present.has(id)), ...changed]) {
      turns.put({ ...turn, conversation: head.id });
    }
  });

export const rename = (id, title) =>
  write(async (heads) => {
    const stored = await outcome(heads.get(id));
    if (stored) heads.put({ ...stored, title });
  });

export const dropTurn = (id, turn) => write((_, turns) => void turns.delete([id, turn.id]));

export const drop = (id) =>
  write((heads, turns) => {
    heads.delete(id);
    turns.delete(within(id));
  });

export const whenAnotherTabWrites = (listener) => channel.addEventListener("message", listener);
