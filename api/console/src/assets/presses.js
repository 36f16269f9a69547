// Makes one gesture act once, and only on what the reader could see when they made it.

import { mark } from "./client.js";

/** Two presses within this time are one gesture. It is also how long a new button takes to be seen. */
const GESTURE_MS = 500;
const MODIFIERS = ["Control", "Meta", "Shift", "Alt"];

/** @type {{x: number, y: number} | null} */
let pointer = null;
/** @type {{key: string, timeStamp: number} | null} */
let lastKey = null;

const buttonUnderPointer = () => pointer && document.elementFromPoint(pointer.x, pointer.y)?.closest("button");

/** Changes the page. A button that this brings under the pointer takes no click for a moment. @param {() => void} change */
export function rearrange(change) {
  const old = buttonUnderPointer();
  const before = old && mark(old);
  change();
  const button = buttonUnderPointer();
  if (!button || mark(button) === before) return;
  button.toggleAttribute("data-arriving", true);
  setTimeout(() => button.removeAttribute("data-arriving"), GESTURE_MS);
}

/** Whether the key sends a form or presses a control, and does not just type. @param {KeyboardEvent} event */
function acts({ key, ctrlKey, metaKey, target }) {
  if (key === " ") return target instanceof HTMLButtonElement;
  return key === "Enter" && (ctrlKey || metaKey || !(target instanceof HTMLTextAreaElement));
}

/** @param {Event} event */
function ignore(event) {
  event.preventDefault();
  event.stopPropagation();
}

/** @param {KeyboardEvent} event */
function ignoreRepeatedKey(event) {
  if (MODIFIERS.includes(event.key)) return;
  const isQuick = event.key === lastKey?.key && event.timeStamp - lastKey.timeStamp < GESTURE_MS;
  lastKey = event;
  if ((event.repeat || isQuick) && acts(event)) ignore(event);
}

/** In a choice, Enter would press the form's first button. On a card that is Deny. @param {KeyboardEvent} event */
function ignoreEnterInChoice(event) {
  if (event.key === "Enter" && event.target instanceof HTMLInputElement && event.target.type === "radio") ignore(event);
}

/** @param {MouseEvent} event */
function ignoreRepeatedClick(event) {
  if (event.detail > 1 && event.target instanceof Element && event.target.closest("a, button, .choices label")) ignore(event);
}

/** @param {PointerEvent} event */
function followPointer({ clientX, clientY }) {
  pointer = { x: clientX, y: clientY };
}

/** These listeners capture, so they come before all others. */
export function guardPresses() {
  addEventListener("click", ignoreRepeatedClick, true);
  addEventListener("keydown", ignoreRepeatedKey, true);
  addEventListener("keydown", ignoreEnterInChoice, true);
  addEventListener("pointermove", followPointer, true);
  addEventListener("pointerdown", followPointer, true);
  for (const type of ["input", "pointerdown"]) addEventListener(type, () => (lastKey = null), true);
}
