// The console's frame: who is signed in, and which part the address names.

const parts = { "/": new Inbox(), "/sessions": new Sessions(), "/session": new Session() };
let current, address; // The part that is shown, and the address that it is shown for.
let place; // Where the reader had scrolled to at this address, until the part has drawn enough to go back there.

function rememberPlace() {
  if (place === null) remember(current.element.scrollTop, "place", address);
}

// The token arrives in the address's fragment, which no server sees, and leaves it at once.
function takeToken() {
  const [, token] = location.hash.match(/^#token=(.+)/) ?? [];
  if (token) history.replaceState(null, "", `${location.pathname}#/`);
  return token && decodeURIComponent(token);
}

function route({ arriving = true } = {}) {
  const [path, query] = location.hash.slice(1).split(/\?(.*)/);
  const before = current;
  rememberPlace(); // A scroll is reported a frame later, and a click may come before that.
  address = location.hash;
  current = Object.hasOwn(parts, path) ? parts[path] : parts["/"];
  place = arriving ? recall("place", address) ?? 0 : null;
  for (const part of Object.values(parts)) part.element.hidden = part !== current;
  $("to-inbox").ariaCurrent = current === parts["/"] ? "page" : null;
  $("to-sessions").ariaCurrent = current === parts["/"] ? null : "page";
  say($("trouble"));
  current.open(new URLSearchParams(query), { arriving });
  link.watch(current);
  if (before && before !== current && !current.element.contains(document.activeElement)) current.element.querySelector("h1").focus();
}

// Change some of the address's parameters, with no new entry in the history, and show what it then names.
function go(changes) {
  const [path, query] = location.hash.split(/\?(.*)/), parameters = new URLSearchParams(query);
  for (const [name, value] of Object.entries(changes)) if (value) parameters.set(name, value); else parameters.delete(name);
  history.replaceState(null, "", (path || "#/") + (parameters.size ? `?${parameters}` : ""));
  route({ arriving: false });
  rememberPlace();
}

function signOut() {
  localStorage.removeItem("token");
  sessionStorage.clear();
  location.reload(); // So that nothing of the store stays on the page.
}

link.onState = (state) => {
  const locked = state === "locked" || state === "refused";
  $("gate").hidden = !locked;
  $("console").hidden = locked;
  $("connection").className = state === "live" ? "approved" : "blocked";
  $("connection").textContent = state === "live" ? "Live" : "Reconnecting";
  say($("trouble"), state === "lost" ? "The server cannot be reached. This page will catch up when it is back." : null);
  if (!locked) return;
  const wrong = state === "refused" ? "The server does not take that token. " : "";
  $("gate-advice").textContent = `${wrong}Open the address that hookbus serve printed, or paste its token here.`;
  $("token").focus();
};
link.onCount = (waiting) => {
  say($("badge"), waiting ? number(waiting) : null);
  document.title = waiting ? `(${number(waiting)}) hookbus` : "hookbus";
};
link.onNews = (news) => {
  current.take(news);
  if (place !== null) current.element.scrollTop = place;
  place = null;
};
link.onTrouble = (message) => say($("trouble"), message);

$("sign-in").onsubmit = (event) => {
  event.preventDefault();
  link.connect($("token").value.trim());
  $("token").value = "";
};
$("sign-out").onclick = signOut;
$("name").value = localStorage.getItem("name") ?? "";
$("name").oninput = () => localStorage.setItem("name", $("name").value);
$("new-session").onclick = () => {
  history.pushState(null, "", sessionAddress(`chat-${randomName(4)}`));
  route();
  $("prompt").focus();
};

for (const { element } of Object.values(parts)) element.onscroll = rememberPlace;
addEventListener("hashchange", () => {
  const token = takeToken();
  if (token) link.connect(token);
  route();
});
// Another tab has signed in or out, or changed the name.
addEventListener("storage", ({ key, newValue }) => {
  if (key === "name") $("name").value = newValue ?? "";
  else if (key === "token" && newValue) link.connect();
  else if (key === "token") signOut();
});
document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, textarea, select")) return;
  const action = current.keys[event.key];
  if (action) {
    event.preventDefault();
    action();
  }
});

link.connect(takeToken());
route();
