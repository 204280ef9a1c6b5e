// What a plan changes, by resource. A worker computes it, so it is read only when the plan changes or on request.

import { Failure, get } from "./api.js";
import { difference } from "./diff.js";
import { h } from "./dom.js";
import { number, plural, second, words } from "./format.js";
import { card, problem } from "./parts.js";

const FILES_AT_ONCE = 200;
const LINES_UNFOLDED = 1500;
const LEFT_OUT_LISTED = 10;

// Returns the function to call with each new version of the plan.
export function changes(region, path) {
  const [summary, body] = [h("span"), h("div", h("p.note", "Reading the changes…"))];
  const again = h("button.quiet", { onclick: read, title: "An agent's edits make no events" }, "Read again");
  region.append(card("changes", "Changes", [summary, again], body));
  let version = null;
  let drawn = null;
  let turn = 0;

  async function read() {
    const mine = ++turn;
    const found = await get(`${path}/diff`).catch((failure) => failure);
    if (mine !== turn) return;
    if (found instanceof Failure) return say(found.passing ? problem(found.error) : h("p.note", found.message));
    const all = Object.values(found.resources).flatMap((each) => each.changes);
    summary.textContent = `${plural(all.length, "change")}, as of ${second(Date.now())}`;
    // Left alone if it is the same, with what has been unfolded.
    if (drawn === (drawn = JSON.stringify(found))) return;
    const room = { lines: LINES_UNFOLDED };
    body.replaceChildren(...Object.entries(found.resources).map(([name, diff]) => resource(name, diff, room)));
  }

  function say(note) {
    drawn = summary.textContent = null;
    body.replaceChildren(note);
  }

  return (plan) => {
    if (version === (version = plan.version)) return;
    again.hidden = !["open", "applied"].includes(plan.state) && plan.cleanup !== "retained";
    if (!again.hidden) return read();
    turn++;
    if (["cancelled", "failed"].includes(plan.state)) say(h("p.note", "Nothing is left of its sandboxes."));
    else if (!drawn) say(h("p.note", `They cannot be read while the plan is ${words(plan.state)}.`));
  };
}

function resource(name, { changes: found, left_out: leftOut, left_out_count: leftOutCount }, room) {
  const files = h("div");
  const more = h("button.more", { onclick: () => add().querySelector("summary").focus() });
  const add = () => {
    const from = files.childElementCount;
    files.append(...found.slice(from, from + FILES_AT_ONCE).map((change) => difference(change, room)));
    more.hidden = files.childElementCount === found.length;
    more.textContent = `Show more: ${number(found.length - files.childElementCount)} left`;
    return files.children[from];
  };
  add();
  const unlisted = leftOutCount - LEFT_OUT_LISTED;
  return h(
    "section.resource",
    h("h3", name, h("span.muted", found.length ? plural(found.length, "change") : "no changes")),
    files,
    more,
    leftOutCount > 0 &&
      h("p.note", `Left out: ${leftOut.slice(0, LEFT_OUT_LISTED).join(", ")}`, unlisted > 0 && ` and ${number(unlisted)} more`),
  );
}
