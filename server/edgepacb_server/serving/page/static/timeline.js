// The timeline of events and gaps, newest first, in the reader's own time zone.

import { $, address, arrange, ask, clock, day, duration, element, fromTemplate, write } from "./common.js";
import { openEvent } from "./event.js";

const PAGE = 48;
const GAPS_EVERY_MS = 10000;
const form = $("#filters");
const nodes = new Map();
const classes = new Set();
let events = [];
let gaps = [];
let more = false;
let only = null;
let loaded = { key: null, changes: null, at: 0 };

function filters() {
  const seconds = (name) => (form[name].value ? new Date(form[name].value).getTime() / 1000 : undefined);
  return { feed: only ?? form.feed.value, class: form.class.value, since: seconds("since"), until: seconds("until") };
}

export async function showTimeline(site, feed) {
  only = feed?.feed ?? null;
  form.feed.parentElement.hidden = only !== null;
  const known = new Set([...form.feed.options].map((option) => option.value));
  for (const { feed: name } of site.feeds) if (!known.has(name)) form.feed.add(new Option(name, name));
  if (site.changes === null) return sayEmpty("With --results off, no events are kept.");
  const fresh = loaded.key === JSON.stringify(filters()) && loaded.changes === site.changes;
  if (!fresh || Date.now() > loaded.at + GAPS_EVERY_MS) await loadNewest(site.changes);
}

// The newest page is read again. Older ones that were asked for stay, unless the filters have changed.
async function loadNewest(changes = loaded.changes) {
  const [wanted, key] = [filters(), JSON.stringify(filters())];
  const [newest, found] = await Promise.all([ask("events", { ...wanted, limit: PAGE }), ask("gaps", wanted)]);
  if (key !== JSON.stringify(filters())) return;
  const joins = key === loaded.key && events.length > PAGE && newest.length === PAGE;
  const end = joins ? events.findIndex((event) => event.id === newest.at(-1).id) : -1;
  if (end < 0) more = newest.length === PAGE;
  events = end < 0 ? newest : [...newest, ...events.slice(end + 1)];
  gaps = wanted.class ? [] : found;
  loaded = { key, changes, at: Date.now() };
  draw();
}

async function loadOlder() {
  const [last, key] = [events.at(-1), loaded.key];
  const older = await ask("events", { ...filters(), until: last.started_at, before: last.id, limit: PAGE });
  if (key !== loaded.key || last.id !== events.at(-1).id) return;
  events.push(...older);
  more = older.length === PAGE;
  draw();
  if (older.length) $("button", nodes.get(older[0].id)).focus();
}

function draw() {
  const oldest = more ? events.at(-1).started_at : -Infinity;
  const rows = [...events, ...gaps.filter((gap) => gap.started_at >= oldest)].sort((a, b) => b.started_at - a.started_at);
  const used = new Map();
  for (const row of rows) {
    const date = day(row.started_at);
    used.set(date, nodes.get(date) ?? element("li", "day", date));
    const key = row.id ?? JSON.stringify(row);
    used.set(key, row.id ? eventNode(row) : (nodes.get(key) ?? gapNode(row)));
  }
  nodes.clear();
  used.forEach((node, key) => nodes.set(key, node));
  arrange($("#timeline"), [...used.values()]);
  $("#older").hidden = !more;
  const filtered = [...new FormData(form).values()].some(Boolean);
  const why = "An event begins when a feed sees a detected class, a class that you --protect, or an alarm.";
  sayEmpty(rows.length ? "" : filtered ? "No event matches these filters." : `Nothing has happened yet. ${why}`);
}

function sayEmpty(text) {
  write($("#no-events"), text);
  $("#no-events").hidden = !text;
}

function eventNode(event) {
  const node = nodes.get(event.id) ?? fromTemplate("#event-template");
  const picture = address(`events/${event.id}/picture.jpg`, { score: event.score });
  if ($("img", node).getAttribute("src") !== picture) $("img", node).src = picture;
  write($("strong", node), `${event.class_name} · ${event.feed}`);
  write($(".when", node), `${clock(event.started_at)}${event.ended_at === null ? "" : `, ${duration(event.ended_at - event.started_at)}`}`);
  write($(".words", node), event.ended_at === null ? "now" : event.late ? "found late" : "");
  $("button", node).onclick = () => openEvent(event, picture);
  if (!classes.has(event.class_name)) $("#classes").append(new Option("", event.class_name));
  classes.add(event.class_name);
  return node;
}

function gapNode(gap) {
  const length = duration(gap.ended_at - gap.started_at);
  return element("li", "gap", `${gap.feed} was blind for ${length} from ${clock(gap.started_at)}: ${gap.reason}`);
}

const quietly = (work) => () => work().catch(() => {}); // the next refresh says what is wrong
form.addEventListener("input", quietly(() => loadNewest()));
form.addEventListener("reset", () => setTimeout(quietly(() => loadNewest())));
form.addEventListener("submit", (event) => event.preventDefault());
$("#older").addEventListener("click", quietly(loadOlder));
