// Files and folders that are dropped on the page.

/** A drop anywhere counts: left to the browser, it would open the file in the page's place. */
export function whenDropped(listener) {
  const hasFiles = (event) => event.dataTransfer.types.includes("Files");
  const light = (on) => document.body.classList.toggle("dropping", on);
  addEventListener("dragover", (event) => {
    if (!hasFiles(event)) return;
    event.preventDefault();
    light(true);
  });
  addEventListener("dragleave", () => light(false));
  addEventListener("drop", async (event) => {
    if (!hasFiles(event)) return;
    event.preventDefault();
    light(false);
    const items = [...event.dataTransfer.items].filter((item) => item.kind === "file");
    const found = items.map((item) => {
      const entry = item.webkitGetAsEntry();
      return entry?.isDirectory ? filesUnder(entry) : item.getAsFile();
    });
    const groups = await Promise.all(found);
    listener(groups.flat(), groups.some(Array.isArray));
  });
}

const UNWANTED = /^(\.|~\$|(thumbs\.db|desktop\.ini|__MACOSX)$)/i; // hidden, or an open Office file's lock

/** Unwanted ones are passed over, as by `stoker index`. What cannot be read gives just its name. */
async function filesUnder(entry) {
  try {
    if (entry.isFile) return [await new Promise((resolve, reject) => entry.file(resolve, reject))];
    const [reader, found] = [entry.createReader(), []];
    const nextBatch = () => new Promise((resolve, reject) => reader.readEntries(resolve, reject));
    for (let batch = await nextBatch(); batch.length; batch = await nextBatch()) {
      found.push(...batch.filter(({ name }) => !UNWANTED.test(name)).map(filesUnder));
    }
    return (await Promise.all(found)).flat();
  } catch {
    return [{ name: entry.name }];
  }
}
