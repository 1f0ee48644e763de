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
