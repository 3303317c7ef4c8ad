// The scripts of this folder are served as one. Text from the server or the user only ever becomes
// a text node, through `make` and `show`.
"use strict";

const $ = id => document.getElementById(id);
const sleep = ms => new Promise(done => setTimeout(done, ms));
const count = (n, noun) => `${n.toLocaleString()} ${noun}${n === 1 ? "" : "s"}`;
const clock = s => `${Math.floor(s / 60)}:${String(Math.floor(s % 60)).padStart(2, "0")}`;
const timeOfDay = time => new Date(time).toLocaleTimeString();
const dateAndTime = time => new Date(time).toLocaleString([], {dateStyle: "medium", timeStyle: "medium"});
const NO_ANSWER = "The server does not answer.";

function show(element, text) {
  if (element.textContent !== text) element.textContent = text;  // or a screen reader repeats it
}

function make(tag, attributes = {}, ...children) {
  const drawn = ["svg", "rect", "polygon", "circle", "text"].includes(tag);
  const element = document.createElementNS(`http://www.w3.org/${drawn ? "2000/svg" : "1999/xhtml"}`, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

// Make `nodes` the children of `parent`, leaving alone those that stay, so that focus does too.
function arrange(parent, nodes) {
  const kept = new Set(nodes);
  for (const child of [...parent.children]) if (!kept.has(child)) child.remove();
  nodes.forEach((node, i) => parent.children[i] === node || parent.insertBefore(node, parent.children[i] ?? null));
}

function listFacts(list, facts) {
  const known = Object.entries(facts).filter(([, value]) => value);
  list.replaceChildren(...known.map(([name, value]) => make("div", {}, make("dt", {}, name), make("dd", {}, value))));
}

const storedToken = () => sessionStorage.token ?? localStorage.token ?? "";
const authorization = () => `Bearer ${storedToken()}`;

async function ask(path, query = {}) {
  const options = {headers: {Authorization: authorization()}, signal: AbortSignal.timeout(60000)};
  const response = await fetch(`${path}?${new URLSearchParams(query)}`, options).catch(() => {
    throw new Error(NO_ANSWER);
  });
  if (response.ok) return response;
  const message = await response.json().then(body => body.error.message).catch(() => NO_ANSWER);
  throw Object.assign(new Error(message), {status: response.status});
}

const askJson = async (path, query) => (await ask(path, query)).json();

// An <img> cannot send the token, so its picture is fetched for it.
async function loadPicture(image, path, query) {
  const request = image.request = {};
  const blob = await (await ask(path, query)).blob();
  if (image.request !== request) return;
  const url = image.src = URL.createObjectURL(blob);
  await image.decode().finally(() => URL.revokeObjectURL(url));
}

// Draw boxes and regions on a frame's picture. `more` adds shapes, given the picture's size.
function overlay(frame, {objects = [], zones = {}, ignore = []}, more = () => []) {
  const {naturalWidth: w, naturalHeight: h} = frame.querySelector("img"), svg = frame.querySelector("svg");
  if (!w) return svg.replaceChildren();
  const pixel = Math.max(w / frame.clientWidth, h / frame.clientHeight), size = 12 * pixel;
  const shape = (kind, points) => make("polygon", {class: kind, points: points.map(([x, y]) => [x * w, y * h]).join(" ")});
  const label = (text, x, y) => make("text", {x: x * w + size / 3, y: y * h + size * 1.1, "font-size": size}, text);
  if (!Number.isFinite(pixel)) return;  // the frame is not on show
  svg.setAttribute("viewBox", `0 0 ${w} ${h}`);
  svg.replaceChildren(
    ...ignore.map(points => shape("ignored", points)),
    ...Object.entries(zones).flatMap(([name, points]) => [shape("zone", points), label(name, ...points[0])]),
    ...objects.flatMap(({label: name, box}) => [shape("box", corners(box)), label(name, ...box)]),
    ...more({w, h, pixel, shape}),
  );
}

const corners = ([x0, y0, x1, y1]) => [[x0, y0], [x1, y0], [x1, y1], [x0, y1]];

// An event in a list: its picture, its sentence, a line about it, and what was in it.
function eventRow(event, about) {
  const alerts = (event.alerts ?? []).map(name => make("span", {class: "alert"}, `Alert: ${name}`));
  const names = new Set([...event.objects.map(each => each.label), ...(event.zones ?? []).map(zone => `in ${zone}`)]);
  return make("button", {class: "row"},
    make("span", {class: "frame"}, make("img", {alt: ""})),
    make("span", {},
      make("span", {class: "sentence"}, event.text),
      make("span", {class: "faint"}, ...about),
      make("span", {class: "tags"}, ...alerts, ...[...names].map(name => make("span", {}, name)))));
}
