// One camera's details, and drawing a region on its picture. The server's file is never changed.

const drawing = {camera: null, points: [], cursor: [0.5, 0.5], anchor: null};

function openCamera(camera) {
  Object.assign(drawing, {camera, points: [], anchor: null});
  const image = $("canvas").querySelector("img");
  image.removeAttribute("src");
  show($("camera-name"), camera.name);
  $("zone").value = "";
  listFacts($("camera").querySelector("dl"), {
    State: camera.error ?? camera.state,
    Source: camera.source,
    Decoder: camera.decoder,
    "Scene to caption": camera.latency == null ? null : `${Math.round(camera.latency * 1000)} ms`,
    Frames: camera.frames.toLocaleString(),
    "Skipped as still": camera.skipped?.toLocaleString(),
    Dropped: camera.dropped.toLocaleString(),
    Reconnections: camera.reconnections.toLocaleString(),
  });
  $("camera").showModal();
  redraw();
  loadPicture(image, "camera.jpg", {name: camera.name}).then(redraw, error => show($("lines-note"), error.message));
}

function redraw() {
  const {camera, points, cursor} = drawing, outline = points.length === 2 ? corners(points.flat()) : points;
  overlay($("canvas"), {zones: camera.zones, ignore: camera.ignore}, ({w, h, pixel, shape}) => {
    const dot = (kind, r) => ([x, y]) => make("circle", {class: kind, cx: x * w, cy: y * h, r: r * pixel});
    return [shape("draft", outline), ...points.map(dot("corner", 4)), dot("cursor", 8)(cursor)];
  });
  const key = $("kind").value, drawn = hasArea(outline);
  $("zone").disabled = key !== "zones";
  $("zone").placeholder = freshName(camera.zones);
  $("undo").disabled = !points.length;
  $("copy").disabled = !drawn;
  $("lines").value = drawn ? `[cameras.${tomlKey(camera.name)}]\n${key} = ${tomlValue(key)}` : "";
  show($("lines-note"), drawn
    ? `Put the second line under that heading of your file, in place of its “${key}”, and restart edgecap.` : "");
}

function hasArea([first, ...others]) {
  const sides = others.map(([x, y]) => [x - first[0], y - first[1]]);
  return sides.some(([x, y]) => sides.some(([u, v]) => Math.abs(x * v - y * u) > 1e-5));
}

function freshName(zones) {
  for (let n = 1; ; n++) if (!(`zone${n}` in zones)) return `zone${n}`;
}

const tomlKey = name => /^[\w-]+$/.test(name) ? name : JSON.stringify(name);

// The regions that the camera has, with the new one.
function tomlValue(key) {
  const {camera, points} = drawing;
  const region = outline => {
    const opposite = [...outline[0], ...outline[2] ?? []];
    return `[${(String(corners(opposite)) === String(outline) ? opposite : outline.flat()).join(", ")}]`;
  };
  if (key === "ignore") return `[${[...camera.ignore, points].map(region).join(", ")}]`;
  const zones = {...camera.zones, [$("zone").value.trim() || $("zone").placeholder]: points};
  return `{ ${Object.entries(zones).map(([name, outline]) => `${tomlKey(name)} = ${region(outline)}`).join(", ")} }`;
}

const fraction = value => Math.round(Math.min(Math.max(value, 0), 1) * 100) / 100;

function pointAt({clientX, clientY}) {
  const svg = $("canvas").querySelector("svg"), {naturalWidth, naturalHeight} = $("canvas").querySelector("img");
  const {x, y} = new DOMPoint(clientX, clientY).matrixTransform(svg.getScreenCTM().inverse());
  return [fraction(x / naturalWidth), fraction(y / naturalHeight)];
}

$("canvas").onpointerdown = event => {
  if (event.button || !$("canvas").querySelector("img").naturalWidth) return;
  $("canvas").setPointerCapture(event.pointerId);
  drawing.points.push(drawing.anchor = pointAt(event));
  redraw();
};
$("canvas").onpointermove = event => {
  if (!drawing.anchor) return;
  const point = pointAt(event);
  if (point.every((value, axis) => Math.abs(value - drawing.anchor[axis]) > 0.025)) {  // a drag, not a tap
    drawing.points = [drawing.anchor, point];
    redraw();
  }
};
$("canvas").onlostpointercapture = () => { drawing.anchor = null; };
$("canvas").onkeydown = event => {
  const step = {ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1]}[event.key];
  if (step) drawing.cursor = drawing.cursor.map((value, axis) => fraction(value + step[axis] * (event.shiftKey ? 0.01 : 0.05)));
  else if (event.key === "Enter" || event.key === " ") drawing.points.push(drawing.cursor);
  else if (event.key === "Backspace") drawing.points.pop();
  else return;
  event.preventDefault();
  redraw();
};
$("kind").onchange = $("zone").oninput = redraw;
$("undo").onclick = () => { drawing.points.pop(); redraw(); };
$("copy").onclick = () => {
  $("lines").select();
  // navigator.clipboard needs HTTPS, which a board seldom has.
  if (document.execCommand("copy")) show($("lines-note"), `Copied. ${$("lines-note").textContent.replace("Copied. ", "")}`);
};
