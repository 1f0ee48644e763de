// Asks before a change. The question is about the fleet as it was when it opened, and lapses if that changes.

import { Unanswered } from "./api.js";
import { byId, h, message, patch } from "./dom.js";
import { fleet } from "./fleet.js";

const [dialog, yes, no] = ["confirm", "confirm-yes", "confirm-no"].map(byId);
let question = null;
let toastTimer;

export function toast(text) {
  patch(byId("toast"), message(text));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => patch(byId("toast")), 8000);
}

const unanswered = "No answer came, so the change may have been made.";

// confirm takes a question with these parts:
//   title and verb, which is the label of the button that makes the change;
//   body, which returns what will happen, or its promise;
//   lapsed, which says why the question no longer stands;
//   run, which makes the change and says what happened;
//   and optionally made, which says so if the fleet shows the change, for when the answer to run is lost.
export function confirm(asked) {
  question = { ...asked, home: document.activeElement.closest("[tabindex]") };
  patch(byId("confirm-title"), asked.title);
  explain(question);
  dialog.showModal();
}

// explain fills in what will happen. Until that has worked, the button only tries it again.
async function explain(own) {
  Object.assign(own, { state: "explaining", error: "" });
  patch(byId("confirm-body"), "Working out what would happen…");
  drawConfirm();
  let body;
  try {
    body = await own.body();
    own.state = "asking";
  } catch (error) {
    Object.assign(own, { state: "unexplained", error: error.message });
  }
  if (own === question) patch(byId("confirm-body"), body);
  drawConfirm();
}

async function run(own) {
  Object.assign(own, { state: "running", error: "" });
  drawConfirm();
  try {
    toast(await own.run());
    if (own === question) dialog.close();
  } catch (error) {
    const lost = error instanceof Unanswered;
    Object.assign(own, { state: lost ? "unanswered" : "asking", error: lost ? unanswered : error.message });
    if (own !== question) toast(`${own.verb}: ${own.error}`);
    drawConfirm();
  }
}

export function drawConfirm() {
  if (!question) return;
  const { state, error } = question;
  const stale = "The page is stale, so nothing can be changed from it.";
  const obstacle = state !== "running" && (fleet.live ? question.lapsed() : stale);
  const made = state === "unanswered" && fleet.live && question.made?.();
  patch(
    byId("confirm-error"),
    [error, made || obstacle].filter(Boolean).map((text) => [h("span", message(text)), " "]),
  );
  // A button that is really disabled would drop the focus.
  yes.ariaDisabled = String(Boolean(obstacle) || state === "explaining" || state === "running");
  patch(yes, state === "unexplained" ? "Try again" : question.verb);
  patch(no, state === "running" || state === "unanswered" ? "Close" : "Cancel");
}

yes.addEventListener("click", () => {
  drawConfirm();
  if (yes.ariaDisabled !== "true") (question.state === "unexplained" ? explain : run)(question);
});
no.addEventListener("click", () => dialog.close());
dialog.addEventListener("close", () => {
  if (dialog.open) return;
  // The button that opened it may be gone.
  if (document.activeElement === document.body || dialog.contains(document.activeElement)) question?.home?.focus();
  question = null;
});
