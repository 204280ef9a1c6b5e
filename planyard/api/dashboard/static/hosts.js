// Shows a fleet's hosts: which are up, what each can reach, and how much it has to do.

import { get } from "./api.js";
import { h } from "./dom.js";
import { number, plural } from "./format.js";
import { empty, listLink, marked, table, when } from "./parts.js";

const COLUMNS = ["Host.wide", "State", "Resources", "Plans", "Requests", "Workers", "Free disk", "Version", "Last seen.time"];
const ADVICE =
  "A host that is down carries on with its plans once `planyard worker` runs there again, with the same name and folder. " +
  "With a store, a plan's next request moves it to another host, at its newest checkpoint, and `planyard drain HOST --move` moves them all. " +
  "Without one, if the host is gone for good, cancel its plans and run `planyard drain HOST`, and the banner leaves it out.";

export function hostsPage({ view, show, soon }) {
  return {
    title: "Hosts",
    async load() {
      const status = await get("status");
      const hosts = status.hosts.toSorted((one, other) => one.live - other.live);
      const up = hosts.filter((host) => host.live).length;
      show(
        h("div.heading", h("h1", "Hosts"), hosts.length > 0 && h("span.muted", `${number(up)} of ${plural(hosts.length, "host")} up`)),
        h("div.card", hosts.length ? table("hosts", COLUMNS, hosts.map(row)) : none(view.caller), up < hosts.length && h("p.note", marked(ADVICE))),
      );
      // Heartbeats make no events.
      if (view.caller.fleet) soon();
    },
  };
}

function row(host) {
  const plans = listLink(host.live ? { host: host.name } : { host: host.name, unreachable: true });
  const gigabytes = (bytes) => number(Math.round(bytes / 1e8) / 10);
  return [
    host.name,
    [h("strong", host.name), h("div.path.muted", host.home)],
    h("div.tags", h("span.state", { "data-tone": host.live ? "applied" : "failed" }, host.live ? "up" : "down"), host.draining && h("span.tag", "draining")),
    resources(Object.entries(host.resources)),
    h("a", { href: plans }, `${number(host.plans)} unfinished`),
    number(host.queue),
    number(host.workers),
    `${gigabytes(host.disk_free)} of ${gigabytes(host.disk_total)} GB`,
    host.version,
    when(host.last_seen),
  ];
}

function resources(found) {
  return h(
    "div",
    h("div.tags", found.map(([name, { fault }]) => !fault && h("span.tag", { key: name }, name))),
    found.map(([name, { fault }]) => fault && h("p.fault", { key: name }, h("span.tag.bad", name), " ", fault)),
  );
}

function none({ fleet }) {
  if (fleet) return empty("No host has joined yet", "Run ", h("code", "planyard worker"), " on a machine, and it appears here.");
  return empty("This is a local yard", "All its plans are on this machine. A fleet lists its hosts here.");
}
