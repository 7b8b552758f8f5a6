// Text reaches the page through textContent only.
import { TEXTS } from "./texts.js";

const RETRY_MS = 1500, NOTICE_MS = 8000, PREVIEW_MS = 120000;
const $ = (id) => document.getElementById(id);
const given = new URLSearchParams(location.search);
let language = Object.hasOwn(TEXTS, given.get("language")) ? given.get("language") : null;
let wall = { camera: "none", work: null };
let socket, isOffline = false, notice = null, noticeTimer, stream = null, previewTimer;

function address(route, parameters = {}) {
  const url = new URL(route, location.href);
  for (const [key, value] of Object.entries({ token: given.get("token"), language, ...parameters })) {
    if (value) url.searchParams.set(key, value);
  }
  return url;
}

function connect() {
  const before = socket;
  const own = (socket = new WebSocket(address("wall").href.replace(/^http/, "ws")));
  before?.close();
  own.onmessage = ({ data }) => {
    if (own !== socket) return;
    wall = JSON.parse(data);
    language = wall.language;
    isOffline = false;
    render();
  };
  own.onclose = () => {
    if (own !== socket) return;
    wall = { camera: "none", work: null }; // the work may change unseen
    isOffline = true;
    render();
    setTimeout(() => own === socket && connect(), RETRY_MS);
  };
}

function element(tag, text, ...children) {
  const made = document.createElement(tag);
  made.append(text, ...children);
  return made;
}

// Only a real change, so that a screen reader does not repeat itself.
function write(id, text) {
  if ($(id).textContent !== text) $(id).textContent = text;
}

function render() {
  const texts = TEXTS[language ?? "en"];
  const work = stream ? null : wall.work;
  const isSure = work?.status === "ok";
  const caption = isSure ? work.caption : work ? texts.unsure : texts.waiting;
  document.documentElement.lang = language ?? "en";

  $("preview").hidden = $("cancel").hidden = !stream;
  $("picture").hidden = !work?.picture;
  if (work?.picture) $("picture").src = work.picture;
  else $("picture").removeAttribute("src");

  write("caption", caption);
  const width = caption.length * (language === "ja" ? 2 : 1);
  $("caption").className = !isSure ? "quiet" : width > 130 ? "prose" : width > 48 ? "long" : "";
  $("caption").classList.toggle("verbatim", work?.origin === "approved");
  $("subjects").replaceChildren(
    ...(work?.subjects ?? []).map(({ text, notation, path }) => {
      const name = element("h2", text === caption ? "" : text, " ", element("span", notation));
      return element("li", name, element("p", path.join("\u00a0› ")));
    }),
  );
  write("note", isSure && work.origin !== "approved" ? texts.note : "");
  const trouble = isOffline ? "offline" : wall.camera === "missing" ? "missing" : null;
  write("notice", texts[notice ?? trouble] ?? "");

  write("choose", texts.choose);
  write("camera", stream ? texts.shoot : texts.camera);
  write("cancel", texts.cancel);
  for (const button of $("languages").children) {
    button.setAttribute("aria-pressed", button.lang === language);
  }
}

function notify(key) {
  notice = key;
  clearTimeout(noticeTimer);
  if (key) noticeTimer = setTimeout(notify, NOTICE_MS, null);
  render();
}

// The result comes back through the socket, as it does to every other page.
async function upload(picture, crop) {
  if (!picture) return;
  closeCamera();
  notify("working");
  try {
    const { ok, status } = await fetch(address("caption", { crop }), { method: "POST", body: picture });
    notify(ok ? null : { 400: "unreadable", 415: "unreadable", 413: "large" }[status] ?? "busy");
  } catch {
    notify("busy");
  }
}

async function openCamera() {
  try {
    const video = { facingMode: "environment", width: { ideal: 1280 } };
    const opened = await navigator.mediaDevices.getUserMedia({ video });
    closeCamera();
    $("preview").srcObject = stream = opened;
    previewTimer = setTimeout(closeCamera, PREVIEW_MS); // the visitor has walked on
    await $("preview").play();
    notify(null);
  } catch {
    closeCamera();
    notify("denied");
  }
}

function closeCamera() {
  clearTimeout(previewTimer);
  stream?.getTracks().forEach((track) => track.stop());
  $("preview").srcObject = stream = null;
  render();
}

function shoot() {
  const { videoWidth: width, videoHeight: height } = $("preview");
  const canvas = Object.assign(document.createElement("canvas"), { width, height });
  canvas.getContext("2d").drawImage($("preview"), 0, 0);
  canvas.toBlob((picture) => upload(picture, true), "image/jpeg", 0.92);
}

for (const [code, { name }] of Object.entries(TEXTS)) {
  const button = Object.assign(element("button", name), { type: "button", lang: code });
  button.onclick = () => {
    language = code;
    render();
    connect();
  };
  $("languages").append(button);
}
$("actions").hidden = given.get("uploads") === "off";
$("camera").hidden = !navigator.mediaDevices; // browsers offer it on localhost and HTTPS only
$("camera").onclick = () => (stream ? shoot() : openCamera());
$("cancel").onclick = () => {
  closeCamera();
  $("camera").focus();
};
$("choose").onclick = () => $("file").click();
$("file").onchange = ({ target }) => {
  upload(target.files[0]);
  target.value = "";
};
addEventListener("keydown", ({ key }) => key === "Escape" && closeCamera());
for (const kind of ["dragover", "dragleave", "drop"]) {
  addEventListener(kind, (event) => {
    event.preventDefault();
    if ($("actions").hidden) return;
    document.body.classList.toggle("dropping", kind === "dragover");
    if (kind === "drop") upload(event.dataTransfer.files[0]);
  });
}
render();
connect();
