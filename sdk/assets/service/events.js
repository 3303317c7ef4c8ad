// The feed of events and outages. The address holds the search and the filters.

const PAGE = 40, FILTERS = ["q", "camera", "object", "since", "until"];
const feed = {events: [], outages: [], complete: true, nodes: new Map(), request: null};
let service = null;  // the last answer of /status

function filters() {
  const address = new URLSearchParams(location.search);
  return Object.fromEntries(FILTERS.map(name => [name, address.get(name)?.trim()]).filter(([, value]) => value));
}

// A day is the viewer's own, wherever the server is.
function serverQuery() {
  const query = filters();
  for (const [name, time] of [["since", "T00:00"], ["until", "T24:00"]]) {
    const moment = /^\d{4}-\d\d-\d\d$/.test(query[name]) && new Date(query[name] + time).toJSON();
    if (moment) query[name] = moment;
  }
  return query;
}

function fillForm() {
  const wanted = filters(), {elements} = $("search");
  const choices = {camera: ["All", tiles.keys()], object: ["Any", service.labels]};
  for (const [name, [all, known]] of Object.entries(choices)) {
    const values = new Set([...known, ...wanted[name] ? [wanted[name]] : []]);
    elements[name].replaceChildren(new Option(all, ""), ...[...values].map(value => new Option(value, value)));
  }
  for (const name of FILTERS) elements[name].value = wanted[name] ?? "";
}

function navigate(wanted) {
  const query = String(new URLSearchParams(wanted));
  if (query !== location.search.slice(1)) history.pushState(null, "", `${location.pathname}${query && "?"}${query}${location.hash}`);
  loadEvents("anew");
}

// `how` is "anew", "older" for the next page, or "newer" for what has happened since.
async function loadEvents(how) {
  const query = serverQuery();
  if (how === "newer" && (query.q || feed.request)) return;  // results do not move under the reader
  const request = feed.request = {};
  if (how === "anew" && query.q) show($("found"), "Searching…");
  $("feed").ariaBusy = how === "anew";
  $("clear").hidden = !Object.keys(query).length;
  try {
    const [{events}, {outages}] = await Promise.all([
      askJson("events", {...query, limit: PAGE, offset: how === "older" ? feed.events.length : 0}),
      query.q || query.object ? {outages: []} : askJson("outages", query),
    ]);
    if (feed.request !== request) return;
    const known = new Set(feed.events.map(event => event.id)), fresh = events.filter(event => !known.has(event.id));
    if (how === "older") feed.events.push(...fresh);
    else if (how === "newer" && events.length === PAGE && fresh.length < PAGE) feed.events.unshift(...fresh);
    else [feed.events, how] = [events, "anew"];
    if (how === "newer" && feed.events.length > 25 * PAGE) [feed.events.length, feed.complete] = [25 * PAGE, false];
    if (how !== "newer") feed.complete = events.length < PAGE;
    feed.outages = outages;
    showFeed(query);
  } catch (error) {
    if (feed.request !== request || how === "newer") return;
    if (how === "anew") {  // or the last list would pass for this one's answer
      Object.assign(feed, {events: [], outages: [], complete: true});
      showFeed(query);
      $("feed").replaceChildren();
    }
    show($("found"), error.message);
  } finally {
    if (feed.request === request) feed.request = $("feed").ariaBusy = null;
  }
}

function showFeed(query) {
  const before = feed.nodes, nodes = feed.nodes = new Map();
  const add = (key, build) => nodes.set(key, before.get(key) ?? build());
  if (query.q) {
    for (const event of feed.events) add(`found ${event.id} ${event.time}`, () => eventItem(event, dateAndTime));
  } else {
    const oldest = feed.complete ? -Infinity : Date.parse(feed.events.at(-1).time);
    const items = [...feed.events, ...feed.outages].map(item => [Date.parse(item.time ?? item.began), item]);
    for (const [time, item] of items.sort(([a], [b]) => b - a)) {
      if (time < oldest && !(item.began && !item.ended)) continue;
      add(dayName(time), () => make("li", {class: "day"}, make("h3", {}, dayName(time))));
      if (item.began) add(JSON.stringify(item), () => outageItem(item));
      else add(`${item.id} ${item.time}`, () => eventItem(item, timeOfDay));
    }
  }
  if (!feed.events.length) {
    const idle = tiles.size ? "Events will appear here as the cameras see them."
      : "No events yet. Give edgecap serve a --camera or a --config, or add recordings with edgecap index.";
    const text = Object.keys(query).length ? "Nothing matches." : idle;
    add(text, () => make("li", {class: "nothing"}, text));
  }
  for (const [key, node] of before) if (!nodes.has(key)) inView.unobserve(node);
  arrange($("feed"), [...nodes.values()]);
  $("more").hidden = feed.complete;
  const by = service.searches_meaning ? "by meaning and words" : "by words. To search by meaning, run: edgecap pull siglip";
  show($("found"), query.q ? `Best first, ${by}` : "Newest first");
}

function dayName(time) {
  const day = new Date(time), other = new Date();
  for (const name of ["Today", "Yesterday"]) {
    if (day.toDateString() === other.toDateString()) return name;
    other.setDate(other.getDate() - 1);
  }
  return day.toLocaleDateString([], {dateStyle: "full"});
}

const inView = new IntersectionObserver(changes => {
  for (const {target, isIntersecting} of changes) {
    if (!isIntersecting) continue;
    loadPicture(target.querySelector("img"), target.dataset.picture).then(() => inView.unobserve(target), () => {});
  }
}, {rootMargin: "300px"});

function eventItem(event, when) {
  const place = event.camera ?? event.source.split("/").pop() + (event.end ? ` at ${clock(event.start)}` : "");
  const row = eventRow(event, [make("time", {datetime: event.time}, when(event.time)), ` · ${place}`]);
  const item = make("li", {}, row);
  row.onclick = () => openEvent(event);
  if (event.picture) {
    item.dataset.picture = event.picture.slice(1);  // a proxy may serve the page below its root
    inView.observe(item);
  }
  return item;
}

function outageItem({camera, began, ended, reason}) {
  const seconds = Math.max(1, (Date.parse(ended) - Date.parse(began)) / 1000);
  const [size, unit] = [[86400, "day"], [3600, "hour"], [60, "minute"]].find(([n]) => seconds >= 2 * n) ?? [1, "second"];
  const length = ended ? ` for ${count(Math.round(seconds / size), unit)}` : "";
  const what = camera ? `${camera} ${ended ? "was" : "is"} offline` : reason;
  return make("li", {class: "outage"}, make("strong", {}, what), length,
    make("span", {class: "faint"}, `${ended ? "From" : "Since"} ${timeOfDay(began)}`, camera ? ` · ${reason}` : ""));
}

function openEvent(event) {
  const frame = $("event").querySelector(".frame"), image = frame.firstChild;
  show($("event-text"), event.text);
  listFacts($("event").querySelector("dl"), {
    Time: dateAndTime(event.time),
    Camera: event.camera,
    File: !event.camera && event.source,
    Part: !event.camera && event.end && `${clock(event.start)}–${clock(event.end)}`,
    Objects: event.objects.map(each => each.label).join(", "),
    Zones: event.zones?.join(", "),
    Alerts: event.alerts?.join(", "),
    Confidence: event.confidence.toFixed(2),
  });
  image.removeAttribute("src");
  frame.lastChild.replaceChildren();
  frame.hidden = !event.picture;
  $("event").showModal();
  if (event.picture) {
    loadPicture(image, event.picture.slice(1)).then(() => overlay(frame, {objects: event.objects}), () => {});
  }
}

function showService() {
  const {on_disk, keep_days, keep_mb, used_mb, indexed_files, indexed_mb} = service.history;
  const indexed = indexed_files ? ` Also ${count(indexed_files, "indexed file")}, ${indexed_mb} MB.` : "";
  show($("kept"), on_disk
    ? `Kept for ${count(keep_days, "day")}, up to ${keep_mb.toLocaleString()} MB; ${used_mb} MB in use.${indexed}`
    : `Only the latest ${keep_mb} MB, in memory. To keep them on disk, give --history.`);
}

$("search").onsubmit = event => {
  event.preventDefault();
  navigate([...new FormData($("search"))].filter(([, value]) => value.trim()));
};
$("search").onchange = ({target}) => target.name === "q" || $("search").requestSubmit();
$("search").elements.q.oninput = ({target}) => target.value || $("search").requestSubmit();
$("clear").onclick = () => { navigate({}); fillForm(); $("search").elements.q.focus(); };
$("more").onclick = () => loadEvents("older");
