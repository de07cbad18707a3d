// Small things that the console's parts share: links, messages, times, and what a tab keeps across a reload.

const sessionAddress = (id, more = {}) => `#/session?${new URLSearchParams({ id, ...more })}`;

function anchor(href, ...children) {
  return Object.assign(make("a", "link", ...children), { href });
}

const stepLink = (session, step, ...children) => anchor(sessionAddress(session, { tab: "trace", step }), ...children);

// Show a message in an element, or with none hide it.
function say(element, message) {
  element.hidden = !message;
  element.textContent = message ?? "";
}

// What this tab keeps until it closes or signs out: drafts, prompts on their way, and the place in each list.
const recall = (...key) => JSON.parse(sessionStorage.getItem(JSON.stringify(key)));

function remember(value, ...key) {
  sessionStorage.removeItem(JSON.stringify(key));
  try {
    if (value) sessionStorage.setItem(JSON.stringify(key), JSON.stringify(value));
  } catch {} // Megabytes of text do not fit. They stay in their box, and only a reload loses them.
}

// A box whose text survives a reload, if somebody has changed it from `initial`.
function keepDraft(box, key, initial = box.value) {
  box.value = recall(...key)?.text ?? initial;
  box.oninput = () => remember(box.value !== initial && { text: box.value }, ...key);
}

function setDraft(box, text) {
  box.value = text;
  box.oninput();
}

function roughly(span) {
  if (span < 60) return `${Math.max(0, Math.floor(span))} s`;
  if (span < 3600) return `${Math.floor(span / 60)} min`;
  if (span < 86400) return `${Math.floor(span / 3600)} h ${Math.floor(span / 60) % 60} min`;
  return counted(Math.floor(span / 86400), "day");
}

const CLOCKS = {
  age(time) {
    if (link.now - time >= 86400) return new Date(time * 1000).toLocaleDateString([], { dateStyle: "medium" });
    return link.now - time < 60 ? "just now" : `${roughly(link.now - time)} ago`;
  },
  expiry: (time) => `Expires in ${roughly(time - link.now)}`,
};

// A time as one of the clocks tells it, kept up to date.
function clock(kind, time, className) {
  const element = Object.assign(make("time", className, CLOCKS[kind](time)), { title: moment(time) });
  Object.assign(element.dataset, { kind, time });
  return element;
}

setInterval(() => {
  for (const element of document.querySelectorAll("time[data-kind]")) patch(element, CLOCKS[element.dataset.kind](Number(element.dataset.time)));
}, 1000);

// Keys that move the focus through a list.
function listKeys(items) {
  const at = items.findIndex((item) => item.contains(document.activeElement));
  return { j: () => items[at + 1]?.focus(), k: () => items[at - 1]?.focus() };
}

const randomName = (bytes) => [...crypto.getRandomValues(new Uint8Array(bytes))].map((byte) => byte.toString(16).padStart(2, "0")).join("");
