// Connects the page's events to what handles them. The markup says what it wants in `data-` attributes.

import { pathOf } from "./client.js";
import { addRow, copy, filter, mask, noteEdit, removeRow, submit, suggestSecret } from "./forms.js";
import { followWhileSeen } from "./live.js";
import { here, open } from "./pages.js";
import { guardPresses } from "./presses.js";
import { prepareSignIn } from "./signin.js";
import { allowNotifications, watchWhileOfUse } from "./watch.js";

const TYPING_PAUSE_MS = 150;
let typing = 0;

guardPresses();

document.addEventListener("click", (event) => {
  if (!(event.target instanceof Element)) return;
  const [link, button] = [event.target.closest("a"), event.target.closest("button")];
  const isPlain = !(event.metaKey || event.ctrlKey || event.shiftKey || event.altKey);
  if (link?.getAttribute("href")?.startsWith("/") && isPlain) {
    event.preventDefault();
    const stays = link.closest(".tabs, [data-stays]") && link.pathname === location.pathname;
    open(pathOf(link), "pushState", stays ? scrollY : 0);
  } else if (link && "skip" in link.dataset) {
    event.preventDefault();
    document.querySelector("main")?.focus();
  } else if (button) {
    if ("copy" in button.dataset) copy(button);
    if ("notify" in button.dataset) allowNotifications();
    if (button.form && ("addRow" in button.dataset || "removeRow" in button.dataset)) noteEdit(button.form);
    if ("addRow" in button.dataset) addRow(button);
    if ("removeRow" in button.dataset) removeRow(button);
  }
});

document.addEventListener("submit", (event) => {
  if (!(event.target instanceof HTMLFormElement)) return;
  event.preventDefault();
  if ("filter" in event.target.dataset) filter(event.target);
  else submit(event.target, event.submitter);
});

document.addEventListener("input", (event) => {
  if (event.target instanceof HTMLInputElement && event.target.name === "row-secret") mask(event.target);
  if (event.target instanceof HTMLInputElement && event.target.name === "row-name") suggestSecret(event.target);
  const form = event.target instanceof Element && event.target.closest("form");
  if (!form) return;
  noteEdit(form);
  if (!("filter" in form.dataset)) return;
  clearTimeout(typing);
  typing = setTimeout(() => form.isConnected && filter(form), TYPING_PAUSE_MS);
});

// In a field of several lines, Enter alone begins the next.
document.addEventListener("keydown", (event) => {
  const { key, ctrlKey, metaKey, target } = event;
  const form = target instanceof Element && target.closest("form");
  if (form && "shortcut" in form.dataset && key === "Enter" && (ctrlKey || metaKey)) {
    event.preventDefault();
    form.requestSubmit();
  }
});

document.addEventListener("page", () => {
  followWhileSeen();
  watchWhileOfUse();
  const chosen = document.querySelector(".menu [aria-current]");
  if (chosen instanceof HTMLElement) chosen.parentElement?.scrollTo(0, chosen.offsetTop - chosen.parentElement.clientHeight / 2);
  prepareSignIn();
});

document.addEventListener("visibilitychange", () => {
  followWhileSeen();
  watchWhileOfUse();
  // The reader may have signed in by a link, in another tab.
  const token = document.querySelector("[action='/login'] [name=token]");
  if (!document.hidden && token instanceof HTMLInputElement && !token.value && !here().startsWith("/login/callback")) open(here());
});
addEventListener("popstate", ({ state }) => open(here(), "popState", state?.top));
open(here());
