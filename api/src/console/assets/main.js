// Connects the page's events to what handles them. The markup says what it wants in `data-` attributes.

import { copy, filter, submit } from "./forms.js";
import { followWhileSeen } from "./live.js";
import { here, open } from "./pages.js";

const TYPING_PAUSE_MS = 150;
let typing = 0;
let shown = here();

document.addEventListener("click", (event) => {
  if (!(event.target instanceof Element)) return;
  const [link, button] = [event.target.closest("a"), event.target.closest("button")];
  const isPlain = !(event.metaKey || event.ctrlKey || event.shiftKey || event.altKey);
  if (link?.getAttribute("href")?.startsWith("/") && isPlain) {
    event.preventDefault();
    open(link.pathname + link.search, "pushState");
  } else if (button?.dataset.copy) {
    copy(button);
  }
});

document.addEventListener("submit", (event) => {
  if (!(event.target instanceof HTMLFormElement)) return;
  event.preventDefault();
  if ("filter" in event.target.dataset) filter(event.target);
  else submit(event.target, event.submitter);
});

document.addEventListener("input", (event) => {
  const form = event.target instanceof Element && event.target.closest("form[data-filter]");
  if (!(form instanceof HTMLFormElement)) return;
  clearTimeout(typing);
  typing = setTimeout(() => form.isConnected && filter(form), TYPING_PAUSE_MS);
});

document.addEventListener("page", () => {
  shown = here();
  followWhileSeen();
  // A link's secret is in its fragment, which reaches no log. It leaves the history too.
  const field = document.querySelector("input[data-from-fragment]");
  if (field instanceof HTMLInputElement) {
    field.value = location.hash.slice(1);
    history.replaceState(null, "", here());
  }
});

document.addEventListener("visibilitychange", followWhileSeen);
addEventListener("popstate", () => (here() !== shown || location.hash !== "#main") && open(here()));
open(here());
