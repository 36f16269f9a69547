// What the sign-in pages need from the browser.

import { pathOf } from "./client.js";
import { hasDrafts } from "./drafts.js";

const WANTED = "mcplane.wanted";
/** How long a sign-in link leads to the page that asked for a sign-in. */
const WANTED_FOR_MS = 15 * 60_000;

/** A sign-in link may be opened in another tab. A query can hold a secret, so a page that has one is not noted. */
function noteWantedPage() {
  if (location.search) return;
  localStorage.setItem(WANTED, JSON.stringify({ path: pathOf(location), until: Date.now() + WANTED_FOR_MS }));
}

function wantedPage() {
  const wanted = JSON.parse(localStorage.getItem(WANTED) ?? "null");
  return wanted?.until > Date.now() ? wanted.path : "/";
}

export function prepareSignIn() {
  if ("signedIn" in document.body.dataset) localStorage.removeItem(WANTED);
  if (document.querySelector("form[action='/login']")) noteWantedPage();
  const note = document.querySelector("[data-with-drafts]");
  if (note instanceof HTMLElement) note.hidden = !hasDrafts();
  // A link's secret is in its fragment, which reaches no log. It leaves the history once it has been used.
  const secret = document.querySelector("input[data-from-fragment]");
  if (secret instanceof HTMLInputElement) secret.value = location.hash.slice(1);
  const next = document.querySelector("input[data-wanted-page]");
  if (next instanceof HTMLInputElement) next.value = wantedPage();
}

/** Goes to another site. Drafts would go with this tab's page, so a sign-in then gets a tab of its own. @param {string} url */
export function leaveFor(url) {
  const needsTab = hasDrafts() && !("signedIn" in document.body.dataset);
  if (!needsTab || !window.open(url)) location.assign(url);
}
