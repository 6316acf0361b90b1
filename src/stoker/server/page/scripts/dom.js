// Making elements. A string is always text: nothing in the page parses HTML.

const SVG = "http://www.w3.org/2000/svg";
const ICONS = {
  check: "M5 12.5l4.5 4.5L19 7.5",
  back: "M14.5 6l-6 6 6 6",
  close: "M6 6l12 12M18 6L6 18",
  copy: "M10.5 8.5h8a2 2 0 0 1 2 2v8a2 2 0 0 1-2 2h-8a2 2 0 0 1-2-2v-8a2 2 0 0 1 2-2zM4 15V6a2 2 0 0 1 2-2h9",
  download: "M12 4v11M7.5 10.5L12 15l4.5-4.5M4 14v4a2 2 0 0 0 2 2h12a2 2 0 0 0 2-2v-4",
  edit: "M4 20l1-5L16 4l4 4L9 19zM13.5 6.5l4 4",
  file: "M13.5 3H7a2 2 0 0 0-2 2v14a2 2 0 0 0 2 2h10a2 2 0 0 0 2-2V8.5zM13 3.5V9h5.5M9 13h6M9 16.5h4",
  forward: "M9.5 6l6 6-6 6",
  image: "M6 4h12a2 2 0 0 1 2 2v12a2 2 0 0 1-2 2H6a2 2 0 0 1-2-2V6a2 2 0 0 1 2-2zM4 16l4.5-4.5L17 20M15 8.5h.01",
  list: "M4 6.5h16M4 12h16M4 17.5h16",
  plus: "M12 5v14M5 12h14",
  remove: "M4.5 7h15M9 7V4h6v3M6.5 7l1 13h9l1-13",
  retry: "M19.5 14a8 8 0 1 1-1.5-7l2 2.5M20 4.5v5h-5",
  send: "M12 19V5M6 11l6-6 6 6",
  sliders: "M4 7.5h8m5 0h3M4 16.5h3m5 0h8M14.5 5a2.5 2.5 0 1 0 .01 0M9.5 14a2.5 2.5 0 1 0 .01 0",
  stop: "M7.5 7.5h9v9h-9z",
  tokens: "M4 6h16M4 12h10M4 18h5",
  upload: "M12 15V4M7.5 8.5L12 4l4.5 4.5M4 14v4a2 2 0 0 0 2 2h12a2 2 0 0 0 2-2v-4",
};

export const find = (selector, root = document) => root.querySelector(selector);

/** `name` is a tag with any classes, as in "div.notice.bad". Children that are empty are left out. */
export function make(name, properties = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  if (classes.length) element.classList.add(...classes);
  return fill(element, children);
}

export function fill(element, children) {
  element.replaceChildren();
  for (const child of children) if (child) element.append(child);
  return element;
}

export function icon(name) {
  const picture = document.createElementNS(SVG, "svg");
  picture.setAttribute("viewBox", "0 0 24 24");
  picture.ariaHidden = "true";
  picture.appendChild(document.createElementNS(SVG, "path")).setAttribute("d", ICONS[name]);
  return picture;
}

export function iconButton(name, title, onclick) {
  return make("button.icon", { type: "button", title, ariaLabel: title, onclick }, icon(name));
}
