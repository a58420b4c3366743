// One feed: what the server sees beside an original, and its bytes, audits and steering over time.

import { $, address, arrange, ask, bytes, element, moment, write } from "./common.js";

const SVG = "http://www.w3.org/2000/svg";
const rise = (field) => (point, before) => (point[field] ?? 0) - (before[field] ?? 0);
const plain = (value) => String(Number(value.toPrecision(3)));

const CHARTS = [
  ["Billed bytes a second", (point, before) => rise("billed_bytes")(point, before) / (point.at - before.at), bytes],
  ["Payload a frame", (point, before) => rise("payload_bytes")(point, before) / (rise("frames")(point, before) || 1), bytes],
  ["Bytes of audits so far", (point) => point.audit_bytes, bytes],
  ["Flips that audits have found", (point) => point.audit_flips, plain],
  ["Steering: the base's quantiser, where lower is finer", (point) => point.quality, plain],
];

export async function showDetail(feed) {
  write($("#feed-title"), `${feed.feed}, under the model ${feed.model}`);
  const { history, paired_at: pairedAt } = await ask("feed", { feed: feed.feed });
  $("#no-pair").hidden = Boolean(pairedAt);
  $("#pair").hidden = !pairedAt;
  if (pairedAt) {
    for (const which of ["seen", "original"]) {
      const source = address(`feed/${which}.jpg`, { feed: feed.feed, at: pairedAt });
      if ($(`#${which}`).getAttribute("src") !== source) $(`#${which}`).src = source;
    }
    write($("#original + figcaption"), `The original, as an audit fetched it at ${moment(pairedAt)}`);
  }
  const charts = CHARTS.map((each) => chart(history, ...each)).filter(Boolean);
  arrange($("#charts"), charts.length ? charts : [element("p", "empty", "The charts begin a few seconds after its first frame.")]);
}

function chart(history, title, valueOf, inWords) {
  const points = history.slice(1).map((point, at) => [point.at, valueOf(point, history[at])]).filter(([, value]) => value != null);
  if (points.length < 2) return null;
  const [[first], [last, latest]] = [points[0], points.at(-1)];
  const most = Math.max(...points.map(([, value]) => value));
  const [svg, line] = ["svg", "polyline"].map((tag) => document.createElementNS(SVG, tag));
  svg.setAttribute("viewBox", "0 0 100 100");
  svg.setAttribute("preserveAspectRatio", "none");
  svg.setAttribute("aria-hidden", "true");
  line.setAttribute("points", points.map(([at, value]) => `${(100 * (at - first)) / (last - first)},${100 - (100 * value) / (most || 1)}`).join(" "));
  svg.append(line);
  const [figure, caption, axis] = [element("figure", ""), element("figcaption", ""), element("div", "axis")];
  caption.append(element("strong", "", title), `Now ${inWords(latest)}; the top of the line is ${inWords(most)}`);
  axis.append(element("span", "", moment(first)), element("span", "", moment(last)));
  figure.append(caption, svg, axis);
  return figure;
}
