// Wires the page together. It is drawn from the fleet and the address, at most once a frame.

import { approve, pause, resume, undo, undoConfigs } from "./actions.js";
import { takeSecret } from "./api.js";
import { drawAttention } from "./attention.js";
import { drawConfirm } from "./confirm.js";
import { byId, h, message, patch } from "./dom.js";
import { follow } from "./feed.js";
import { clearFilter, drawLegend, filter, toggleLook } from "./filter.js";
import { confined, fleet } from "./fleet.js";
import { dark } from "./map.js";
import { drawNode } from "./node.js";
import { drawPools } from "./pools.js";
import { drawRecent, drawRevisions } from "./revisions.js";
import { route } from "./route.js";
import { moment, plain } from "./words.js";

let frame = 0;
// opener had the focus before a node's panel took it.
let opener = null;

function redraw() {
  frame ||= requestAnimationFrame(draw);
}

function drawFreshness() {
  const { live, trouble, connections, freshAt, caller } = fleet;
  const state = live ? "Live" : connections > 0 ? "Stale" : trouble ? "Not connected" : "Connecting";
  document.body.dataset.state = state;
  patch(byId("live"), state);
  byId("stale").hidden = !trouble;
  patch(
    byId("stale"),
    trouble && [
      h("strong", connections > 0 ? `Stale since ${moment(freshAt)}: ` : "Not connected: "),
      message(trouble),
      ". The page keeps trying.",
    ],
  );
  const role = plain(caller?.role, "ROLE_");
  const pools = confined() && ` of ${caller.pools.join(", ")}`;
  patch(byId("caller"), caller && [h("strong", caller.name), (pools || role !== caller.name) && ` ${role}`, pools]);
}

function draw() {
  frame = 0;
  drawFreshness();
  drawConfirm();
  const { view, node, revision } = route();
  for (const name of ["fleet", "revisions"]) {
    byId(name).hidden = name !== view || fleet.connections === 0;
    byId(`to-${name}`).ariaCurrent = name === view ? "page" : null;
  }
  if (fleet.connections === 0) return;
  if (view === "revisions") {
    byId("tip").hidden = true;
    drawRevisions(revision, redraw);
  } else {
    const passes = filter();
    const passing = drawPools(passes, node, redraw);
    drawLegend(passes && passing);
    drawNode(node, redraw);
    drawAttention();
    drawRecent();
  }
}

const actions = {
  approve,
  pause,
  resume,
  undo,
  undoConfigs,
  look: toggleLook,
  clear: clearFilter,
  only(look) {
    clearFilter();
    toggleLook(look);
  },
};

document.addEventListener("click", (event) => {
  const button = event.target.closest("[data-action]");
  if (button) actions[button.dataset.action](button.dataset.of);
  redraw();
});

document.addEventListener("keydown", (event) => {
  if (byId("confirm").open || event.target === byId("search") || event.ctrlKey || event.metaKey) return;
  if (event.key === "/" && route().view === "fleet") {
    event.preventDefault();
    byId("search").select();
  } else if (event.key === "Escape" && route().node) {
    location.hash = "#/";
  }
});

addEventListener("hashchange", () => {
  takeSecret();
  const [panel, focused] = [byId("node"), document.activeElement];
  const inPanel = panel.contains(focused);
  draw();
  if (route().node) {
    if (!inPanel) opener = focused;
    panel.focus({ preventScroll: true });
    panel.parentElement.scrollTop = 0;
  } else {
    // A frame that came before this event has hidden the panel, and so dropped the focus.
    if (inPanel || focused === document.body) opener?.focus({ preventScroll: true });
    opener = null;
  }
});

byId("search").addEventListener("input", redraw);
dark.addEventListener("change", redraw);
takeSecret();
follow(redraw);
