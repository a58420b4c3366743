// Asks the server for the site every two seconds, and shows the view that the address names.

import { $, arrange, ask, clock, element, write } from "./common.js";
import { showDetail } from "./detail.js";
import { showFeeds } from "./feeds.js";
import { showTimeline } from "./timeline.js";

const REFRESH_MS = 2000;
let heardAt = null;
let timer = null;

const chosenFeed = () => new URLSearchParams(location.hash.slice(1)).get("feed");

function showNotices(texts) {
  if ($("#notices").textContent !== texts.join("")) arrange($("#notices"), texts.map((text) => element("p", "notice", text)));
}

async function refresh() {
  clearTimeout(timer);
  try {
    if (!document.hidden) await show(await ask("site"));
  } catch (error) {
    const since = heardAt ? ` What you see is from ${clock(heardAt)}.` : "";
    showNotices([error.answered ? error.message : `The server does not answer.${since} This page keeps trying.`]);
    document.body.classList.add("gone");
  }
  clearTimeout(timer);
  timer = setTimeout(refresh, REFRESH_MS);
}

async function show(site) {
  heardAt = Date.now() / 1000;
  document.body.classList.remove("gone");
  showNotices([...(site.trouble ? [`Not healthy: ${site.trouble}`] : []), ...site.warnings]);
  const feed = site.feeds.find((each) => each.feed === chosenFeed());
  $("#site").hidden = Boolean(feed);
  $("#feed").hidden = !feed;
  write($("title"), feed ? `${feed.feed} · edgepacb` : "edgepacb");
  showFeeds(site, feed);
  await Promise.all([feed && showDetail(feed), showTimeline(site, feed)]);
}

addEventListener("hashchange", async () => {
  await refresh();
  $($("#feed").hidden ? "#site-title" : "#feed-title").focus();
});
document.addEventListener("visibilitychange", refresh);
$("#to-timeline").addEventListener("click", () => $("#timeline-title").focus());
refresh();
