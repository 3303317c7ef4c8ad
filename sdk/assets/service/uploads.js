// Timelines of dropped files, one file after another.

const MAX_FILES = 200, MAX_BYTES = 1e9;
const NUDGE = 0.02;  // seconds; times are rounded, and a seek just short of a cut shows the scene before
let batch = null;  // the files being read: {cancelled, request}
let viewed = null;  // the file in the viewer: {file, event, origin, loaded, unplayable}

async function readFiles(files, note = "") {
  goTo("#files");
  if (files.length > MAX_FILES) note = `Only the first ${MAX_FILES} files are read; for more, use edgecap index.`;
  show($("drop-note"), note);
  if (!files.length) return;
  cancelBatch();
  const own = batch = {}, cards = files.slice(0, MAX_FILES).map(makeCard);
  $("uploads").replaceChildren(...cards.map(card => card.node));
  $("results").hidden = $("cancel").hidden = false;
  view(files[0]);
  for (const card of cards) {
    if (own.cancelled) show(card.status, "cancelled");
    else await readFile(card, own);
  }
  if (batch === own) $("cancel").hidden = true;
}

function cancelBatch() {
  if (!batch) return;
  batch.cancelled = true;
  batch.request?.abort();
}

function makeCard(file) {
  const status = make("span", {class: "faint", role: "status"}, "waiting"), list = make("ol");
  const bar = make("progress", {hidden: "", "aria-label": `Progress of ${file.name}`});
  const [warning, error] = [make("p", {class: "warning", role: "alert"}), make("p", {role: "alert"})];
  const heading = make("div", {class: "between"}, make("h3", {}, file.name), status);
  return {file, status, bar, warning, error, list, node: make("article", {}, heading, bar, warning, error, list)};
}

async function readFile(card, own) {
  const started = performance.now(), {file, status, bar} = card;
  const advance = (doing, share) => { bar.value = share; show(status, `${doing}…`); };
  let done = false;
  bar.hidden = false;
  advance("sending", 0);
  try {
    if (file.size > MAX_BYTES) throw new Error("The server takes files of up to 1 GB; use edgecap caption --timeline.");
    await file.slice(0, 1).arrayBuffer().catch(() => { throw new Error("This is not a file that can be read."); });
    await post(file, own, share => advance(share < 1 ? "sending" : "reading", share % 1), line => {
      if (line.error) throw new Error(line.error.message);
      if (line.warning) card.warning.append(`${line.warning}\n`);
      if (line.progress) advance("reading", line.progress);
      if (line.text) addEvent(card, line);
      done ||= line.done;
    });
    if (!done) throw new Error(NO_ANSWER);
    show(status, `done in ${((performance.now() - started) / 1000).toFixed(1)} s`);
  } catch (error) {
    const partly = card.list.children.length ? "The timeline stops short of the file's end." : "";
    show(status, own.cancelled ? "cancelled" : "failed");
    show(card.error, own.cancelled ? partly : `${error.message}\n${partly}`.trim());
    if (viewed.file === file && !partly && $("video").hidden) $("viewer").hidden = true;
  }
  bar.hidden = true;
}

// fetch() cannot tell how much of a file has been sent.
function post(file, own, onSent, onLine) {
  return new Promise((resolve, reject) => {
    const request = own.request = new XMLHttpRequest(), body = new FormData();
    let position = 0;
    const readLines = ended => {
      const text = request.responseText, refused = ended && request.status >= 400;
      const end = refused ? text.length : text.lastIndexOf("\n") + 1;
      const lines = text.slice(position, end).split("\n").filter(Boolean);
      position = end;
      try {
        lines.forEach(line => onLine(JSON.parse(line)));
      } catch (error) {
        reject(error instanceof SyntaxError ? new Error(`The server answered ${request.status}.`) : error);
      }
    };
    if (own.cancelled) return resolve();
    body.append("file", file);
    request.upload.onprogress = ({loaded, total}) => onSent(loaded / total);
    request.onprogress = () => readLines(false);
    request.onloadend = () => resolve(readLines(true));
    request.open("POST", "timeline?verbose=true");
    request.setRequestHeader("Authorization", authorization());
    request.send(body);
  });
}

function addEvent({file, list}, event) {
  const row = eventRow(event, [event.end ? `${clock(event.start)}–${clock(event.end)}` : "photo"]);
  if (event.picture) row.querySelector("img").src = event.picture;
  row.onclick = () => {
    view(file, event);
    for (const other of $("uploads").querySelectorAll(".row")) other.setAttribute("aria-current", other === row);
    $("viewer").scrollIntoView({block: "nearest"});
  };
  list.append(make("li", {}, row));
  if ((viewed.file === file && !viewed.event) || $("viewer").hidden) view(file, event, false);
}

// Show a file, at an event if one is given: in the player if the browser can, else as its still.
function view(file, event, seek = true) {
  const video = $("video");
  if (viewed?.file !== file) {
    viewed = {file, unplayable: file.type.startsWith("image/")};
    URL.revokeObjectURL(video.src);
    video.removeAttribute("src");
    if (!viewed.unplayable) video.src = URL.createObjectURL(file);
    video.load();  // which stops what was playing
    // The server counts from the first picture, which in the player's time may be anywhere.
    const own = viewed;
    video.requestVideoFrameCallback?.((_, {mediaTime}) => {
      own.origin = mediaTime;
      if (own === viewed) showViewed();
    });
  }
  Object.assign(viewed, {event, seek: Boolean(event) && seek});
  showViewed();
}

function showViewed() {
  const {file, event, origin, loaded, seek} = viewed;
  const time = seek ? origin + event.start + Math.min(NUDGE, (event.end - event.start) / 2) : 0;
  // Chromium ends an MP4 early by as much as its clock starts late.
  const unplayable = viewed.unplayable || time > $("video").duration, playable = loaded && !unplayable;
  $("viewer").hidden = false;
  $("video").hidden = !playable;
  $("still").hidden = playable || !event?.picture;
  if (event?.picture) Object.assign($("still"), {src: event.picture, alt: event.text});
  if (playable && seek) $("video").currentTime = time;
  const video = unplayable && event?.end && !file.type.startsWith("image/");
  show($("viewer-note"), video ? `This browser cannot play ${file.name} here, so this is the event's still.` : file.name);
}

async function filesIn(entry) {
  if (entry.isFile) return [await new Promise((resolve, reject) => entry.file(resolve, reject))];
  const reader = entry.createReader(), children = [], files = [];
  for (let more; (more = await new Promise((resolve, reject) => reader.readEntries(resolve, reject))).length;) {
    children.push(...more.filter(child => !child.name.startsWith(".")));
  }
  for (const child of children.sort((a, b) => a.name.localeCompare(b.name, [], {numeric: true}))) {
    if (files.length <= MAX_FILES) files.push(...await filesIn(child));
  }
  return files;
}

$("video").onloadeddata = ({target}) => {
  if (viewed.loaded) return;
  viewed.origin ??= target.currentTime;
  Object.assign(viewed, {loaded: true, unplayable: !target.videoWidth});  // it may know only the sound
  showViewed();
};
$("video").onerror = () => { viewed.unplayable = true; showViewed(); };
$("cancel").onclick = cancelBatch;
$("file").onchange = ({target}) => { readFiles([...target.files]); target.value = ""; };
document.ondragover = event => { event.preventDefault(); document.body.classList.add("dragging"); };
document.ondragleave = () => document.body.classList.remove("dragging");
document.ondrop = async event => {
  document.body.classList.remove("dragging");
  const items = [...event.dataTransfer.items].filter(item => item.kind === "file");
  if (!items.length) return;
  event.preventDefault();
  const found = items.map(item => item.webkitGetAsEntry()?.isDirectory ? filesIn(item.webkitGetAsEntry()) : [item.getAsFile()]);
  const files = await Promise.all(found).then(lists => lists.flat(), () => []);
  readFiles(files, files.length ? "" : "That folder has no files that can be read.");
};
