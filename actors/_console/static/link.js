// The page's one connection to the server. It comes back by itself, and then asks anew for the part that is open.

const UNAUTHORIZED = 4401;
const SILENCE = 25_000; // The server speaks at least every ten seconds.
const LARGEST_COMMAND = 1 << 20;

class Link {
  onState = () => {}; // Gets "live", "lost" or "locked".
  onCount = () => {};
  onTrouble = () => {};
  #socket = null;
  #live = false;
  #part = null; // It has `request()`, which says what it shows, and `take(news)`.
  #viewRef = 0;
  #refs = 0;
  #replies = new Map();
  #clockOffset = 0;
  #failures = 0;
  #timer;

  // The server's time, so that an expiry is right on a device whose clock is not.
  get now() {
    return Date.now() / 1000 + this.#clockOffset;
  }

  connect() {
    this.#drop();
    const token = localStorage.getItem("token");
    if (!token) return this.onState("locked");
    const address = new URL("console", location.href);
    address.protocol = address.protocol.replace("http", "ws");
    const socket = this.#socket = new WebSocket(address);
    socket.onopen = () => socket.send(JSON.stringify({ token }));
    socket.onmessage = (event) => this.#receive(JSON.parse(event.data));
    socket.onclose = (event) => this.#closed(event.code);
    this.#timer = setTimeout(() => this.#closed(), SILENCE);
  }

  watch(part = this.#part) {
    this.#part = part;
    this.#viewRef = ++this.#refs;
    if (this.#live) this.#socket.send(JSON.stringify({ ...part.request(), ref: this.#viewRef }));
  }

  // Send one of the relay's commands, as JSON text. Resolve with the `Done` or `Refused` that closes it.
  // It is never sent again: after a lost connection, the store says whether it arrived.
  async command(session, command) {
    if (!this.#live) return { code: "offline", message: "The server cannot be reached, so nothing was sent." };
    if (new Blob([command]).size > LARGEST_COMMAND) return { code: "too_large", message: "This is over 1 MiB, so it was not sent." };
    const ref = ++this.#refs, by = localStorage.getItem("name")?.trim() || "console";
    this.#socket.send(JSON.stringify({ type: "command", ref, session, by, command }));
    return new Promise((resolve) => this.#replies.set(ref, resolve));
  }

  #receive(message) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#closed(), SILENCE);
    if (!this.#live) {
      this.#live = true;
      this.#failures = 0;
      this.onState("live");
      this.watch();
    }
    if ("waiting" in message) {
      this.#clockOffset = message.now - Date.now() / 1000;
      this.onCount(message.waiting);
    } else if (message.closing) {
      this.#replies.get(message.ref)(message.closing);
      this.#replies.delete(message.ref);
    } else if ((message.ref ?? this.#viewRef) === this.#viewRef) {
      this.onTrouble(message.trouble);
      if (message.news) this.#part.take(message.news);
    }
  }

  #closed(code) {
    this.#drop();
    if (code === UNAUTHORIZED) return this.onState("locked");
    this.onState("lost");
    this.#timer = setTimeout(() => this.connect(), Math.min(250 * 2 ** this.#failures++, 3000));
  }

  #drop() {
    clearTimeout(this.#timer);
    if (this.#socket) Object.assign(this.#socket, { onopen: null, onmessage: null, onclose: null }).close();
    this.#socket = null;
    this.#live = false;
    for (const resolve of this.#replies.values()) resolve({ code: "lost", message: "The connection was lost before the server replied." });
    this.#replies.clear();
  }
}

const link = new Link();

const sessionAddress = (id, tab = "") => `#/session?${new URLSearchParams(tab ? { id, tab } : { id })}`;

function anchor(href, ...children) {
  return Object.assign(make("a", "", ...children), { href });
}

// Show a message in an element, or with none hide it.
function say(element, message) {
  element.hidden = !message;
  element.textContent = message ?? "";
}

function roughly(span) {
  if (span < 60) return `${Math.max(0, Math.floor(span))} s`;
  if (span < 3600) return `${Math.floor(span / 60)} min`;
  if (span < 86400) return `${Math.floor(span / 3600)} h ${Math.floor(span / 60) % 60} min`;
  return counted(Math.floor(span / 86400), "day");
}

// An element that calls `update` now, and each second for as long as it is on the page.
function ticking(element, update) {
  element.classList.add("ticking");
  element.tick = () => update(element);
  element.tick();
  return element;
}
setInterval(() => document.querySelectorAll(".ticking").forEach((element) => element.tick()), 1000);

function age(time) {
  return ticking(Object.assign(make("time"), { title: moment(time) }), (element) => {
    element.textContent = link.now - time < 60 ? "just now" : `${roughly(link.now - time)} ago`;
  });
}
