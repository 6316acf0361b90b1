// Images for the next message: pasted, dropped or picked.

import { fill, find, iconButton, make } from "./dom.js";
import { labels, size } from "./labels.js";
import { toast } from "./notices.js";

const LARGEST_BYTES = 40e6;

const isImage = (file) => /^image\/(png|jpeg|webp|gif|bmp|tiff)$/.test(file.type);

/** Also one that no model can be sent. Windows gives a phone's photos no type. */
export const isPicture = (file) => /^image\//.test(file.type) || /\.hei[cf]$/i.test(file.name);

/** Most browsers cannot draw a TIFF. */
export function thumbnails(images) {
  const onerror = ({ target }) => target.replaceWith(make("span.undrawn", {}, labels.image));
  return images.map((src) => make("img", { src, alt: labels.image, onerror }));
}

/** Each with a button that gives `onChange` the others. */
export function removable(images, onChange) {
  const remove = (place) => iconButton("close", labels.removeImage, () => onChange(images.toSpliced(place, 1)));
  return thumbnails(images).map((image, place) => make("span", {}, image, remove(place)));
}

export class Attachments {
  #images = []; // data URLs
  #list;

  constructor(root) {
    const picker = find("[type=file]", root);
    this.#list = find(".composer .images", root);
    find(".attach", root).onclick = () => picker.click();
    picker.onchange = () => {
      this.add([...picker.files]);
      picker.value = "";
    };
    find(".composer textarea", root).addEventListener("paste", (event) => {
      // Office puts a picture of a copied text beside the text itself.
      const files = event.clipboardData.types.includes("text/plain") ? [] : [...event.clipboardData.files];
      if (!files.length) return;
      event.preventDefault();
      this.add(files);
    });
    addEventListener("beforeunload", (event) => this.#images.length && event.preventDefault());
  }

  get images() {
    return this.#images;
  }

  set images(images) {
    this.#images = images;
    fill(this.#list, removable(images, (others) => (this.images = others)));
  }

  async add(files) {
    for (const file of files) {
      const fits = isImage(file) && file.size <= LARGEST_BYTES;
      const image = fits && (await dataUrl(file));
      if (image) this.images = [...this.#images, image];
      else toast(fits ? labels.unreadable : labels.noImage(file.name, size(LARGEST_BYTES)));
    }
  }
}

function dataUrl(file) {
  const reader = new FileReader();
  reader.readAsDataURL(file);
  return new Promise((resolve) => (reader.onloadend = () => resolve(reader.result)));
}
