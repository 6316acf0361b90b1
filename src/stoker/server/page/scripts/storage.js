// The small things that the browser keeps. It may be full, or forbidden, and the page works without it.

const PREFIX = "stoker.1."; // the version of what is stored

function store(area) {
  return {
    read(name) {
      try {
        return JSON.parse(area().getItem(PREFIX + name));
      } catch {
        return null;
      }
    },
    /** Whether it was kept. */
    write(name, value) {
      try {
        area().setItem(PREFIX + name, JSON.stringify(value));
        return true;
      } catch {
        return false;
      }
    },
    whenAnotherTabWrites(name, listener) {
      addEventListener("storage", ({ key }) => key === PREFIX + name && listener(this.read(name)));
    },
    remove(name) {
      if (this.read(name) !== null) area().removeItem(PREFIX + name);
    },
  };
}

export const forGood = store(() => localStorage);
export const forThisTab = store(() => sessionStorage);
