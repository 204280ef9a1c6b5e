// Shows a plan's events, newest first.

import { h } from "./dom.js";
import { keptWork, origin } from "./facts.js";
import { day, full, second, sentence, words } from "./format.js";
import { warningsOf } from "./parts.js";

const MOST = 200;
const TONES = { PLAN_APPLIED: "applied", PLAN_OPENED: "open", PLAN_MOVED: "open", PLAN_APPLY_REQUESTED: "applying" };

export function timeline(events) {
  if (!events.length) return h("p.note", "Its events are older than the yard's history.");
  return [
    h("ol.timeline", events.slice(-MOST).reverse().map(entry)),
    events.length > MOST && h("p.note", h("code", "planyard events --plan"), " lists the earlier ones."),
  ];
}

// Shortens a message: it drops the plan's own name, and the output that a gate's message goes on to quote.
const gist = (message) => message.split("\n")[0].replace(/^plan \S+ was not [^:]+: |; its output ends:$/g, "");

function entry({ sequence, type, time, authid, causationid, data }) {
  const checkpoint = data?.checkpoint?.name ?? data?.checkpoint?.id ?? data?.checkpoint ?? data?.restored;
  const details = [data?.error && gist(data.error.message), checkpoint, data?.reason, data?.message];
  if (data?.move) details.push(`${origin(data.move)}, to ${data.host}`);
  details.push(...(data?.warnings ?? []), ...warningsOf(data?.applied), ...warningsOf(data?.pushed));
  return h(
    "li",
    { key: sequence },
    h("span.state", { "data-tone": data?.error ? "failed" : TONES[type] }, sentence(words(type.replace(/^PLAN_/, "")))),
    h("span.grow.muted", !causationid && authid && `by ${authid}`),
    h("time.muted", { datetime: time, title: full(time) }, day(time) !== day(Date.now()) && `${day(time)} `, second(time)),
    details.map((text) => text && h("p.muted", text)),
    data?.kept && keptWork(data.kept),
  );
}
