// Reads the page again whenever the gateway says that something has happened.

import { ask } from "./client.js";
import { refresh } from "./pages.js";

/** Some changes are not announced: an expiry, or what another replica did. */
const QUIET_MS = 10_000;
const RETRY_MS = 2_000;
/** On a busy gateway, a page rests this many times as long as it took to read. */
const REST = 5;

/** @param {number} milliseconds */
const pause = (milliseconds) => new Promise((resume) => setTimeout(resume, milliseconds));

/** @type {AbortController | null} */
let following = null;

/** @param {AbortSignal} signal */
async function listen(signal) {
  const response = await ask("/changes", { signal: AbortSignal.any([signal, AbortSignal.timeout(QUIET_MS)]) });
  const notices = response.body?.getReader();
  // The stream begins with a comment, which makes up for whatever was missed before.
  while (notices && !(await notices.read()).done) {
    const began = performance.now();
    await refresh();
    document.documentElement.classList.remove("cut-off");
    await pause(Math.min(REST * (performance.now() - began), QUIET_MS));
  }
}

/** @param {AbortSignal} signal */
async function follow(signal) {
  while (!signal.aborted) {
    try {
      await listen(signal);
    } catch (error) {
      if (error instanceof DOMException) continue;
      document.documentElement.classList.add("cut-off");
    }
    await pause(RETRY_MS);
  }
}

/** A hidden tab holds no stream, since a browser has only six connections for all of them. */
export function followWhileSeen() {
  if (document.hidden || !("signedIn" in document.body.dataset)) {
    following?.abort();
    following = null;
  } else if (!following) {
    following = new AbortController();
    follow(following.signal);
  }
}
