// Asks before a change. The question is about the fleet as it was when it opened, and lapses if that changes.

import { byId, message, patch } from "./dom.js";
import { fleet } from "./fleet.js";

const [dialog, yes, no] = ["confirm", "confirm-yes", "confirm-no"].map(byId);
let question = null;
let toastTimer;

export function toast(text) {
  patch(byId("toast"), message(text));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => patch(byId("toast")), 8000);
}

// confirm takes a title, a verb, a body or its promise, lapsed, which says why the question no longer stands, and run, which
// makes the change and says what happened.
export async function confirm(asked) {
  const own = (question = { ...asked, busy: true, error: "", home: document.activeElement.closest("[tabindex]") });
  patch(byId("confirm-title"), asked.title);
  patch(yes, asked.verb);
  patch(byId("confirm-body"), "Working out what would happen…");
  drawConfirm();
  dialog.showModal();
  try {
    const body = await asked.body;
    if (own === question) patch(byId("confirm-body"), body);
    own.busy = false;
  } catch (error) {
    if (own === question) patch(byId("confirm-body"));
    own.error = error.message;
  }
  drawConfirm();
}

export function drawConfirm() {
  if (!question) return;
  const obstacle = question.running
    ? ""
    : fleet.live
      ? question.lapsed()
      : "The page is stale, so nothing can be changed from it.";
  patch(byId("confirm-error"), message(question.error || obstacle || ""));
  // A button that is really disabled would drop the focus.
  yes.ariaDisabled = String(Boolean(obstacle || question.busy));
  patch(no, question.running ? "Close" : "Cancel");
}

yes.addEventListener("click", async () => {
  drawConfirm();
  if (yes.ariaDisabled === "true") return;
  const own = Object.assign(question, { busy: true, running: true });
  drawConfirm();
  try {
    toast(await own.run());
    if (own === question) dialog.close();
  } catch (error) {
    own.error = error.message;
    if (own !== question) toast(`${own.verb} failed: ${error.message}`);
    drawConfirm();
  }
});
no.addEventListener("click", () => dialog.close());
dialog.addEventListener("close", () => {
  if (dialog.open) return;
  // The button that opened it may be gone.
  if (document.activeElement === document.body || dialog.contains(document.activeElement)) question?.home?.focus();
  question = null;
});
