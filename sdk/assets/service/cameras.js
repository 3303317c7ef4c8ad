// The grid of live cameras.

const tiles = new Map();  // by camera name

function makeTile(name) {
  const frame = make("button", {class: "frame", "aria-label": `${name}: details and zones`},
    make("img", {alt: ""}), make("svg", {"aria-hidden": true}), make("span", {class: "hint"}, "Zones"));
  const state = make("span", {class: "state"}), text = make("p", {class: "sentence"});
  const heading = make("div", {class: "between"}, make("h3", {title: name}, name), state);
  const node = make("li", {class: "card"}, frame, make("div", {class: "about"}, heading, text));
  const tile = {node, frame, state, text, image: frame.firstChild};
  frame.onclick = () => openCamera(tile.camera);
  return tile;
}

function showCameras(cameras) {
  for (const camera of cameras) {
    if (!tiles.has(camera.name)) tiles.set(camera.name, makeTile(camera.name));
    const tile = Object.assign(tiles.get(camera.name), {camera});
    tile.node.classList.toggle("live", camera.state === "live");
    tile.node.classList.toggle("failing", Boolean(camera.error));
    show(tile.state, camera.state);
    show(tile.text, camera.error ?? camera.caption?.text ?? "");
    refreshPicture(tile);
  }
  arrange($("cameras"), cameras.map(camera => tiles.get(camera.name).node));
  $("cameras").classList.toggle("many", cameras.length > 4);
  $("live").hidden = !cameras.length;
  const live = cameras.filter(camera => camera.state === "live").length;
  show($("summary"), cameras.length ? `${live} of ${count(cameras.length, "camera")} live` : "");
}

// Each picture costs the board an encoding, so only new ones that can be seen are asked for.
async function refreshPicture(tile) {
  const {camera} = tile, {top, bottom} = tile.frame.getBoundingClientRect();
  const decoded = camera.frames - camera.dropped - (camera.skipped ?? 0);
  if (tile.loading || bottom <= 0 || top > innerHeight) return;
  if (camera.frames && decoded !== tile.decoded) {
    tile.loading = true;
    await loadPicture(tile.image, "camera.jpg", {name: camera.name}).then(() => { tile.decoded = decoded; }, () => {});
    tile.loading = false;
  }
  overlay(tile.frame, camera);
}

function showCamerasUnknown() {
  show($("summary"), "");
  for (const tile of tiles.values()) {
    tile.node.classList.remove("live");
    show(tile.state, "unknown");
  }
}
