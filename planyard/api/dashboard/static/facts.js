// Lists a plan's details, and words how its agent and its approval stand.

import { h } from "./dom.js";
import { words } from "./format.js";
import { card, listLink, planLink, when } from "./parts.js";

const AGENT_TONES = { running: "open", finished: "applied", crashed: "failed" };

export function facts(plan) {
  const isThere = plan.cleanup !== "done" && plan.state !== "failed";
  const sandbox = ([name, ref]) => [
    name,
    [
      h("div.path", ref.source, ref.branch && ` (${ref.branch})`),
      h("div.muted", words(ref.strategy), landed(plan.applied?.[name])),
      isThere && h("div.path.muted", { title: "The sandbox" }, ref.path ?? ref.url),
    ],
  ];
  const listed = [
    ["Agent", agent(plan)],
    ["Approval", approval(plan)],
    ["Host", h("a", { href: listLink({ host: plan.host }) }, plan.host)],
    ["Moved", moved(plan)],
    ["Kept work", plan.kept_work.length > 0 && plan.kept_work.map(keptWork)],
    ["Waits for", plan.waits_for],
    ["Opened", when(plan.created_at)],
    ["Expires", plan.state === "open" && when(plan.expires_at)],
    ["Reverts", links([plan.reverts])],
    ["Parent", links([plan.parent])],
    ["Applies into", links([plan.applies_into])],
    ["Applied into", links([plan.applied_into])],
    ["Forked from", links([plan.forked_from])],
    ["Ports", Object.entries(plan.ports).map(([name, port]) => `${name}=${port}`).join(" ")],
    ["Clean-up", [plan.cleanup, plan.retained_reason].filter(Boolean).join(": ")],
    ...Object.entries(plan.sandboxes).map(sandbox),
  ];
  return card("facts", "Details", null, h("dl", listed.map(([name, value]) => value && [h("dt", name), h("dd", value)])));
}

export function agent({ agent: found, unreachable }) {
  if (!found) return null;
  const said = (tone, text, ...more) => h("span.agent", h("span.state", { "data-tone": tone }, text), h("span.muted", more));
  if (found.state === "running") {
    return unreachable ? said("failed", "unknown", " (host down)") : said("open", "running", ", started ", when(found.started_at));
  }
  const status = found.signal ? `signal ${found.signal}` : found.exit_status === null ? "no status" : `exit ${found.exit_status}`;
  return said(AGENT_TONES[found.state], found.state, ` (${status}) `, found.ended_at && when(found.ended_at));
}

// An approval is of one checkpoint's work. Only an apply or a dry run finds out whether the work is still that.
function approval({ approval: given, needs_approval: isNeeded, applies_into: into }) {
  if (given) return [`Given by ${given.by} for the work of ${given.checkpoint}, `, when(given.at), !isNeeded && "; not needed"];
  return isNeeded && (into ? `Needed only without plan ${into}` : "Needed, and not given");
}

// Words a move, for the details and for the timeline.
export function origin({ from_host: host, host_lost: isLost, checkpoint, frozen }) {
  const point = frozen ? "the work that its apply had frozen" : checkpoint ? `checkpoint ${checkpoint}` : "its start";
  return `From the ${isLost ? "lost " : ""}host ${host}, at ${point}`;
}

function moved({ move, state }) {
  const hasEnded = ["applied", "cancelled", "failed"].includes(state);
  if (!move || (hasEnded && !move.done)) return null;
  return [
    origin(move),
    !move.done && h("div.muted", "Its sandboxes here are not made yet."),
    move.needs_expect && !hasEnded && h("div", h("span.tag.bad", "may lack work"), " Review its changes before you apply it."),
  ];
}

export const keptWork = ({ host, plan, path }) => h("div", `On ${host}, `, plan ? ["as plan ", links([plan])] : ["in ", h("span.path", path)]);

export function links(plans) {
  const named = plans.filter(Boolean);
  return named.length > 0 && named.map((id, index) => [index > 0 && " ", h("a", { href: planLink(id) }, id)]);
}

function landed(applied) {
  return applied?.after && applied.after !== applied.before && [" · landed as ", h("code", applied.after.slice(0, 8))];
}
