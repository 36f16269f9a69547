// Shows pages, and keeps the parts that are marked `data-live` up to date.

import { PREFIX, Refusal, ask, causeOf, complain, mark, pathOf, read } from "./client.js";
import { receiveForms } from "./drafts.js";
import { rearrange } from "./presses.js";

const SOON_MS = 1500;

let soon = 0;
/** Counts what was asked for, so that a late answer cannot replace a newer one. */
let latest = 0;
let isOpening = false;
/** Each live part as it came, before the reader opened or chose anything in it. @type {WeakMap<Element, string>} */
const received = new WeakMap();

/** Counts the pages that the reader has gone to. Reading the same page again does not count. */
export let visit = 0;

export const here = () => pathOf(location);

/** Who a page was made for. @param {Document} page */
const readerOf = ({ body }) => JSON.stringify([body.dataset.signedIn, body.dataset.role]);

/** Where the answer to a form is shown, if it has such a place. @param {HTMLFormElement} form */
export const targetOf = (form) => document.getElementById(form.dataset.target ?? "");

const targets = () => Array.from(document.forms).flatMap((form) => targetOf(form) ?? []);

/** @typedef {"pushState" | "replaceState" | "popState"} Step */

/** @param {Document} page @param {Step} [step] */
function show(page, step) {
  const isSameVisit = !step && readerOf(page) === readerOf(document);
  if (!isSameVisit) visit++;
  // An answer can hold what is shown only once. A verdict may not hold for the page as it is now.
  const lasting = (/** @type {Element} */ target) => Array.from(target.querySelectorAll(":scope > :not([data-until-edited])"));
  const answers = new Map(isSameVisit ? targets().map((target) => [target.id, lasting(target)]) : []);
  page.querySelectorAll("[data-live]").forEach((part) => received.set(part, part.innerHTML));
  document.title = page.title;
  document.body.replaceWith(page.body);
  receiveForms(!step || step === "popState");
  document.querySelectorAll(".complaint").forEach((complaint) => complaint.remove());
  for (const target of targets()) target.replaceChildren(...(answers.get(target.id) ?? []));
  document.dispatchEvent(new Event("page"));
  hurry();
}

/**
 * @param {string} url
 * @param {Step} [step] How the address changes, or has changed. With none, the same page is read again.
 * @param {number} [top] How far down the page is scrolled.
 */
export async function open(url, step, top = step ? 0 : scrollY) {
  const turn = ++latest;
  isOpening = true;
  document.body.ariaBusy = "true";
  try {
    const { go, page } = await read(await ask(url));
    if (turn !== latest) return;
    // A client's login ends at the client.
    if (go && !go.startsWith("/")) return location.replace(go);
    if (go !== null) return await open(go, step === "pushState" ? step : "replaceState");
    if (step === "pushState") history.replaceState({ top: scrollY }, "");
    if (step && step !== "popState") history[step](null, "", PREFIX + url);
    rearrange(() => {
      show(page, step);
      scrollTo(0, top);
    });
    const start = document.querySelector("[autofocus]") ?? document.querySelector("main");
    if (start instanceof HTMLElement) start.focus({ preventScroll: true });
  } catch (error) {
    document.body.classList.remove("stand-in");
    complain(document.querySelector("main") ?? document.body, causeOf(error));
  } finally {
    if (turn === latest) [isOpening, document.body.ariaBusy] = [false, null];
  }
}

/** Whether replacing a part would swallow a click, or drop text that is selected. @param {Element} part */
function isHeld(part) {
  const selection = getSelection();
  return part.matches(":active") || (selection?.type === "Range" && part.contains(selection.anchorNode));
}

/** Replaces a part, keeping what was typed, what was unfolded and what had the focus. @param {Element} old @param {Element} fresh */
function renew(old, fresh) {
  const active = document.activeElement;
  const focus = active && old.contains(active) ? mark(active) : null;
  const unfolded = new Set(Array.from(old.querySelectorAll("details[open] > summary"), mark));
  received.set(fresh, fresh.innerHTML);
  old.replaceWith(fresh);
  receiveForms(true);
  if (focus === null && unfolded.size === 0) return;
  for (const element of fresh.querySelectorAll("a, button, input, summary")) {
    if (unfolded.has(mark(element))) element.parentElement?.setAttribute("open", "");
    if (mark(element) === focus && element instanceof HTMLElement) element.focus({ preventScroll: true });
  }
}

export async function refresh() {
  if (isOpening) return;
  const turn = ++latest;
  const response = await ask(document.querySelector("main [data-live]") ? here() : "/idle");
  const { page } = await read(response);
  if (turn !== latest) return;
  // The session has ended, or what was shown is gone.
  if ([401, 403, 404].includes(response.status)) return open(here());
  if (!response.ok) throw new Refusal(page.querySelector("main p")?.textContent);
  if (readerOf(page) !== readerOf(document)) return open(here());
  let isBehind = false;
  for (const fresh of page.querySelectorAll("[data-live]")) {
    const old = document.getElementById(fresh.id);
    if (!old || received.get(old) === fresh.innerHTML) continue;
    if (isHeld(old)) isBehind = true;
    else rearrange(() => renew(old, fresh));
  }
  hurry(isBehind);
}

/** Nothing announces the next line of a log or the progress of a copy. Such parts are marked `data-soon`. */
function hurry(isBehind = false) {
  clearTimeout(soon);
  // A failure shows when the next announced refresh meets it.
  if (isBehind || document.querySelector("[data-soon]")) soon = setTimeout(() => document.hidden || refresh().catch(() => {}), SOON_MS);
}
