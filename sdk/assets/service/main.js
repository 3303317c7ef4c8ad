// Signing in, the two views, and keeping the page up to date.

const STATUS_EVERY = 5000;  // milliseconds
let home = "#watch";

function showView() {
  const view = ["#watch", "#files"].includes(location.hash) ? location.hash : home;
  for (const link of $("views").children) {
    link.setAttribute("aria-current", link.hash === view && "page");
    $(link.hash.slice(1)).hidden = link.hash !== view;
  }
  if (view !== "#files") $("video").pause();
}

function goTo(view) {
  if (location.hash !== view) history.pushState(null, "", view);
  showView();
}

async function keepUpToDate() {
  for (let seen = null, checked = -Infinity; ; await sleep(250 * Math.min(tiles.size || 4, 4))) {
    if (document.hidden && service) continue;
    try {
      const {cameras} = await askJson("cameras"), first = $("main").hidden;
      const news = JSON.stringify(cameras.map(camera => [camera.caption?.id, camera.state]));
      const due = performance.now() - checked > STATUS_EVERY;
      if (due) [service, checked] = [await askJson("status"), performance.now()];
      if (first) enter(cameras);
      else if (due || news !== seen) loadEvents("newer");
      seen = news;
      showCameras(cameras);
      showService();
      show($("trouble"), service.problems.join("\n"));
    } catch (error) {
      if (error.status === 401) return askForToken();
      showCamerasUnknown();
      show($("trouble"), error.message);
    }
  }
}

function enter(cameras) {
  home = cameras.length || service.history.on_disk ? "#watch" : "#files";
  $("main").hidden = $("views").hidden = false;
  $("logout").hidden = !storedToken();
  showView();
  showCameras(cameras);
  fillForm();
  loadEvents("anew");
}

function forgetToken() {
  for (const storage of [sessionStorage, localStorage]) storage.removeItem("token");
}

function askForToken() {
  show($("refused"), storedToken() ? "That is not the server's token." : "");
  show($("trouble"), "");
  showCamerasUnknown();
  forgetToken();
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  $("main").hidden = $("views").hidden = true;
  $("login").hidden = false;
  $("token").focus();
}

$("login").onsubmit = event => {
  event.preventDefault();
  ($("remember").checked ? localStorage : sessionStorage).token = $("token").value.trim();
  $("login").reset();
  $("login").hidden = true;
  keepUpToDate();
};
$("logout").onclick = () => { forgetToken(); location.reload(); };
for (const link of $("views").children) {
  link.onclick = event => { event.preventDefault(); goTo(link.hash); };
}
onpopstate = () => {
  showView();
  if (service) { fillForm(); loadEvents("anew"); }
};
keepUpToDate();
