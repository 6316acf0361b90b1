// A click often puts another button under the pointer, which the rest of a double click must not press.

export function ignoreDoubleClicks() {
  let first = null; // the button of the first click
  const guard = (event) => {
    if (event.type === "mousedown" && event.detail === 1) first = event.target.closest("button");
    const repeats = first?.matches(".repeats") && event.target.closest(".repeats");
    if (event.detail < 2 || !first || repeats) return;
    event.preventDefault();
    event.stopPropagation();
  };
  for (const type of ["mousedown", "click"]) addEventListener(type, guard, { capture: true });
}

/** Its scrollbar is part of a dialog, and so is its backdrop. */
export function closeFromOutside(dialog) {
  dialog.onpointerdown = ({ target, clientX: x, clientY: y }) => {
    const { left, right, top, bottom } = dialog.getBoundingClientRect();
    if (target === dialog && (x < left || x > right || y < top || y > bottom)) dialog.close();
  };
}
