// One event, and the button that brings its original over the link. The first press only asks what that would cost.

import { $, ask, bytes, duration, moment, write } from "./common.js";

const POLL_MS = 500;
const [dialog, button, save] = ["#event", "#fetch", "#save"].map((selector) => $(selector));
let current = null;
let timer = null;

export function openEvent(event, picture) {
  current = event.id;
  $("img", dialog).src = picture;
  write($("#event-title"), `${event.class_name} · ${event.feed}`);
  const length = event.ended_at === null ? "still going on" : duration(event.ended_at - event.started_at);
  const late = event.late ? " It was not reported at the time: an audit found it." : "";
  write($("#event-facts"), `${moment(event.started_at)}, ${length}. Best frame: ${event.answer.words}. Event ${event.id}.${late}`);
  show(null);
  dialog.showModal();
}

async function follow(parameters, method) {
  const key = current;
  clearTimeout(timer);
  const clip = await ask(`events/${key}/fetch`, parameters, method).catch((error) => ({ failure: error.message }));
  if (key !== current || !dialog.open) return;
  show(clip);
  if (!clip.failure && (clip.size === null || (clip.wanted && !clip.ready))) timer = setTimeout(follow, POLL_MS);
}

function show(clip) {
  const priced = Boolean(clip?.size) && !clip.failure;
  Object.assign(save, { hidden: !clip?.ready, href: `events/${current}/clip` });
  write(button, priced ? `Fetch ${bytes(clip.size)} over the link` : "What would the original cost?");
  button.onclick = () => follow(priced ? {} : { size: 1 }, "POST");
  if (clip?.ready && document.activeElement === button) save.focus();
  button.hidden = Boolean(clip?.ready);
  write($("#clip"), clip ? inWords(clip) : "");
}

function inWords(clip) {
  if (clip.failure) return `It cannot be fetched: ${clip.failure}`;
  if (clip.ready) return `The original is on the server: ${bytes(clip.size)}.`;
  const waiting = clip.waiting ? ` It waits, since ${clip.waiting}.` : "";
  if (clip.size === null) return `Asking the sensor…${waiting}`;
  if (clip.wanted) return `${bytes(clip.received)} of ${bytes(clip.size)} have come.${waiting}`;
  return `The original takes ${bytes(clip.size)}, which count towards the link's bill and its budget.`;
}

$("#close").addEventListener("click", () => dialog.close());
