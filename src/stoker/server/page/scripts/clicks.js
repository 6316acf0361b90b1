// A click often puts another button under the pointer, which the rest of a double click must not press.

const [SOON_MILLISECONDS, NEAR_PIXELS] = [300, 4];

export function ignoreDoubleClicks() {
  let first = null; // the last click, if it was on a button
  const guard = (event) => {
    const button = event.target.closest("button");
    // Firefox counts from 1 again where the button has changed.
    const isSoon = event.timeStamp - first?.time < SOON_MILLISECONDS && button?.ariaLabel !== first.button.ariaLabel;
    const isNear = Math.hypot(event.clientX - first?.x, event.clientY - first?.y) < NEAR_PIXELS;
    const repeats = first?.button.matches(".repeats") && button?.matches(".repeats");
    if (event.detail && isNear && (event.detail > 1 || isSoon) && !repeats) {
      event.preventDefault();
      event.stopPropagation();
    } else if (event.type === "click") {
      first = button && { button, time: event.timeStamp, x: event.clientX, y: event.clientY };
    }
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
