// Turns values into words.

// visible spells out the characters that would hide or reorder text, as the command line does.
export const visible = (text) =>
  text.replace(/[^\P{C}\n\t]|[\p{Zl}\p{Zp}]/gu, (c) => {
    const hex = c.codePointAt(0).toString(16);
    return hex.length > 4 ? `\\U${hex.padStart(8, "0")}` : `\\u${hex.padStart(4, "0")}`;
  });

const numbers = new Intl.NumberFormat("en");
const times = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const dates = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" });

export const number = (n) => numbers.format(n);
export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;
export const clock = (time) => times.format(new Date(time));
export const moment = (time) => dates.format(new Date(time));

export function span(seconds) {
  const s = Math.floor(Math.max(seconds, 0));
  const minutes = Math.floor(s / 60);
  if (s < 120) return `${s}s`;
  if (s < 3600) return `${minutes}m`;
  if (s < 48 * 3600) return `${Math.floor(s / 3600)}h${String(minutes % 60).padStart(2, "0")}m`;
  return `${Math.floor(s / 86400)}d`;
}

export const age = (time, now) => span((now - new Date(time)) / 1000);

// short keeps the start of a rendered config's hash.
export const short = (rendered) => rendered.replace(/(-[0-9a-f]{8})[0-9a-f]{24}$/, "$1…");

// shortener returns a function that cuts one of some names until it fits. A name's parts end at dots and dashes, and
// the parts that the most names share go first, so that what differs stays. Among equals, the domain goes first, from
// its end, and then the host name from its start.
export function shortener(names) {
  const partsOf = (name) => name.split(/(?=[.-])/);
  const places = (part, i, all) => [`${i} ${part}`, `${i - all.length} ${part}`];
  const shared = new Map();
  for (const place of names.flatMap((name) => partsOf(name).flatMap(places))) {
    shared.set(place, (shared.get(place) ?? 0) + 1);
  }
  return (name, fits) => {
    const parts = partsOf(name);
    const domain = parts.findIndex((part) => part.startsWith("."));
    const order = parts
      .map((part, i) => ({
        i,
        shares: Math.max(...places(part, i, parts).map((place) => shared.get(place))),
        turn: domain >= 0 && i >= domain ? -i : i,
      }))
      .sort((a, b) => b.shares - a.shares || a.turn - b.turn);
    const text = () => parts.join("").replace(/…+[.-]?/g, "…");
    for (const { i } of order.slice(0, -1)) {
      if (fits(text())) break;
      parts[i] = "…";
    }
    const rest = text();
    let label = rest;
    for (let kept = rest.length >> 1; kept > 0 && !fits(label); kept--) {
      label = `${rest.slice(0, kept)}…${rest.slice(-kept)}`;
    }
    return label;
  };
}

// plain turns PHASE_ROLLED_BACK into "rolled back".
export const plain = (value, prefix) => String(value).replace(prefix, "").replaceAll("_", " ").toLowerCase();

export const phaseName = (phase) => plain(phase, "PHASE_").replace(/^./, (c) => c.toUpperCase());

export const amount = (a) => `${number(a?.value ?? 1)}${a?.percent ? "%" : ""}`;

export const costs = {
  COST_UNCHANGED: "no change",
  COST_WRITE: "write only",
  COST_RELOAD: "reload",
  COST_RESTART: "restart",
  COST_DRAIN: "drain",
  COST_REBOOT: "drain and reboot",
};
