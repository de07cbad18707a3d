// The console's frame: who is signed in, and which part the address names.

const parts = { "/": new Inbox(), "/sessions": new Sessions(), "/session": new Session() };
let current;

// The token arrives in the address's fragment, which no server sees, and leaves it at once.
function takeToken() {
  const [, token] = location.hash.match(/^#token=(.+)/) ?? [];
  if (!token) return false;
  history.replaceState(null, "", `${location.pathname}#/`);
  localStorage.setItem("token", decodeURIComponent(token));
  return true;
}

function route() {
  const [path, query] = location.hash.slice(1).split(/\?(.*)/);
  const before = current;
  current = Object.hasOwn(parts, path) ? parts[path] : parts["/"];
  for (const part of Object.values(parts)) part.element.hidden = part !== current;
  $("to-inbox").ariaCurrent = current === parts["/"] ? "page" : null;
  $("to-sessions").ariaCurrent = current === parts["/"] ? null : "page";
  say($("trouble"));
  current.open(new URLSearchParams(query));
  link.watch(current);
  if (before && before !== current && !current.element.contains(document.activeElement)) current.element.querySelector("h1").focus();
}

function signOut() {
  localStorage.removeItem("token");
  location.reload(); // So that nothing of the store stays on the page.
}

link.onState = (state) => {
  $("gate").hidden = state !== "locked";
  $("console").hidden = state === "locked";
  $("connection").className = state === "live" ? "approved" : "blocked";
  $("connection").textContent = state === "live" ? "Live" : "Reconnecting";
  say($("trouble"), state === "lost" ? "The server cannot be reached. This page will catch up when it is back." : null);
  if (state !== "locked") return;
  const wrong = localStorage.getItem("token") ? "The server does not take that token. " : "";
  $("gate-advice").textContent = `${wrong}Open the address that hookbus serve printed, or paste its token here.`;
  $("token").focus();
};
link.onCount = (waiting) => {
  say($("badge"), waiting ? number(waiting) : null);
  $("inbox-count").textContent = waiting ? `${counted(waiting, "question")} waiting` : "";
  document.title = waiting ? `(${number(waiting)}) hookbus` : "hookbus";
};
link.onTrouble = (message) => say($("trouble"), message);

$("sign-in").onsubmit = (event) => {
  event.preventDefault();
  localStorage.setItem("token", $("token").value.trim());
  $("token").value = "";
  link.connect();
};
$("sign-out").onclick = signOut;
$("name").value = localStorage.getItem("name") ?? "";
$("name").oninput = () => localStorage.setItem("name", $("name").value);
$("new-session").onclick = () => {
  const digits = [...crypto.getRandomValues(new Uint8Array(4))].map((byte) => byte.toString(16).padStart(2, "0"));
  history.pushState(null, "", sessionAddress(`chat-${digits.join("")}`));
  route();
  $("prompt").focus();
};

addEventListener("hashchange", () => {
  if (takeToken()) link.connect();
  route();
});
// Another tab has signed in or out, or changed the name.
addEventListener("storage", ({ key, newValue }) => {
  if (key === "name") $("name").value = newValue ?? "";
  else if (key === "token" && newValue) link.connect();
  else if (key === "token") signOut();
});
document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, textarea")) return;
  const action = current.keys[event.key];
  if (action) {
    event.preventDefault();
    action();
  }
});

takeToken();
route();
link.connect();
