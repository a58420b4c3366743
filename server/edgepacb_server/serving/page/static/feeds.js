// The site at a glance: a card for each feed.

import { $, address, arrange, bytes, duration, fromTemplate, moment, write } from "./common.js";

const PICTURES_AT_ONCE = 6; // each costs the server a JPEG, so the stalest of those in view take turns
const cards = new Map();

export function showFeeds(site, only) {
  const feeds = site.feeds.toSorted((a, b) => a.feed.localeCompare(b.feed, undefined, { numeric: true }));
  const shown = (only ? [only] : feeds).map((feed) => updated(feed, site, Boolean(only)));
  arrange($(only ? "#feed-card" : "#feeds"), shown.map((card) => card.node));
  $("#no-feeds").hidden = feeds.length > 0;
  write($("#no-feeds code"), `edgepacb agent SOURCE --server ${site.address}`);
  const billed = feeds.reduce((sum, feed) => sum + (feed.billed_month ?? 0), 0);
  const up = feeds.filter((feed) => feed.up_since).length;
  write($("#summary"), feeds.length ? `${up} of ${feeds.length} feeds up · ${bytes(billed)} billed this month` : "");

  const stale = shown.filter((card) => card.seenAt !== card.drawn && inView(card.node));
  for (const card of stale.sort((a, b) => a.drawnAt - b.drawnAt).slice(0, PICTURES_AT_ONCE)) {
    Object.assign(card, { drawn: card.seenAt, drawnAt: Date.now() });
    Object.assign($("img", card.node), { src: address("feed/latest.jpg", { feed: card.name, at: card.seenAt }), hidden: false });
  }
}

function inView(node) {
  const { top, bottom } = node.getBoundingClientRect();
  return bottom > 0 && top < 1.5 * innerHeight;
}

function updated(feed, site, detailed) {
  const together = site.feeds.filter((each) => each.sensor === feed.sensor).reduce((sum, each) => sum + each.billed_month, 0);
  const monthly = feed.budget_period === "month";
  if (!cards.has(feed.feed)) {
    const node = fromTemplate("#feed-template");
    $("a", node).href = `#${new URLSearchParams({ feed: feed.feed })}`;
    $("h2", node).textContent = feed.feed;
    cards.set(feed.feed, { node, name: feed.feed, drawnAt: 0 });
  }
  const card = cards.get(feed.feed);
  const say = (selector, text) => write($(selector, card.node), text);
  card.seenAt = feed.seen_at ?? card.drawn;
  say(".words", feed.words ?? "no frame since the server started");
  say(".state", state(feed, site.now));
  say(".bill", bill(feed, monthly && together));
  say(".given-up", feed.given_up ?? "");
  say(".promise", [feed.promise, ...(detailed ? [feed.not_covered, feed.steering?.words] : [])].filter(Boolean).join(" "));
  $(".state", card.node).className = `state ${feed.up_since ? "up" : feed.by_packets ? "unknown" : "down"}`;
  Object.assign($("meter", card.node), { hidden: !monthly, value: monthly ? together / feed.budget : 0 });
  return card;
}

function state(feed, now) {
  if (feed.up_since) return `Up since ${moment(feed.up_since)}`;
  if (!feed.last_heard) return "Down: not heard since the server started";
  return feed.sessions ? "Down: its sensor is connected, but gets no frames" : `${feed.by_packets ? "Last" : "Down: last"} heard ${duration(now - feed.last_heard)} ago`;
}

function bill(feed, together) {
  const month = `${bytes(feed.billed_month ?? 0)} billed this month`;
  const forecast = feed.billed_forecast ? `, heading for ${bytes(feed.billed_forecast)}` : "";
  const spent = together ? `has spent ${bytes(together)} of` : "may spend";
  const budget = feed.budget ? `. Its sensor ${spent} ${bytes(feed.budget)} per ${feed.budget_period}` : "";
  return `${month}${forecast}${budget}.`;
}
