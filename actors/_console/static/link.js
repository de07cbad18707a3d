// The page's one connection to the server. It comes back by itself, and then asks anew for the part that is open.

const UNAUTHORIZED = 4401;
const SILENCE = 25_000; // The server speaks at least every ten seconds.
const LARGEST_COMMAND = 1 << 20;

const sizeProblem = (command) => new Blob([command]).size > LARGEST_COMMAND ? "This is over 1 MiB, so it was not sent." : null;

class Link {
  onState = () => {}; // Gets "live", "lost", "locked", or "refused" if a token was wrong.
  onCount = () => {};
  onNews = () => {};
  onTrouble = () => {};
  #socket = null;
  #live = false;
  #offered = null; // A token that the server has yet to accept. Until then it does not replace the one that is kept.
  #part = null; // Its `request()` says what it shows.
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

  connect(offered = this.#offered) {
    this.#drop();
    this.#offered = offered;
    const token = offered ?? localStorage.getItem("token");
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

  // Send one of the relay's commands, as JSON text. It holds only while the `questions` with these ids are open.
  command(session, command, questions = []) {
    const problem = sizeProblem(command);
    if (problem) return Promise.resolve({ problem });
    return this.ask({ type: "command", session, by: localStorage.getItem("name")?.trim() || "console", command, questions });
  }

  // Resolve once the request has ended, with its `problem` if it had one. It is never sent again: if the connection is
  // `lost`, the next news says whether it arrived.
  async ask(request) {
    if (!this.#live) return { problem: "The server cannot be reached, so nothing was sent." };
    const ref = ++this.#refs;
    this.#socket.send(JSON.stringify({ ...request, ref }));
    return new Promise((resolve) => this.#replies.set(ref, resolve));
  }

  #receive({ now, ref, news, closing, trouble }) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#closed(), SILENCE);
    this.#clockOffset = now - Date.now() / 1000;
    if (!this.#live) {
      this.#opened();
    } else if (closing) {
      this.#replies.get(ref)(closing);
      this.#replies.delete(ref);
    } else if (ref === this.#viewRef) {
      this.onTrouble(trouble);
      if (news) this.onNews(news);
    } else if (!ref) {
      if (news) this.onCount(news.waiting); else this.onTrouble(trouble);
    }
  }

  #opened() {
    if (this.#offered) localStorage.setItem("token", this.#offered);
    this.#offered = null;
    this.#live = true;
    this.#failures = 0;
    this.onState("live");
    this.watch();
  }

  #closed(code) {
    this.#drop();
    if (code !== UNAUTHORIZED) {
      this.onState("lost");
      this.#timer = setTimeout(() => this.connect(), Math.min(250 * 2 ** this.#failures++, 3000));
    } else if (this.#offered && localStorage.getItem("token")) {
      this.connect(null);
    } else {
      this.#offered = null;
      this.onState("refused");
    }
  }

  #drop() {
    clearTimeout(this.#timer);
    if (this.#socket) Object.assign(this.#socket, { onopen: null, onmessage: null, onclose: null }).close();
    this.#socket = null;
    this.#live = false;
    for (const resolve of this.#replies.values()) resolve({ lost: true, problem: "The connection was lost before the server replied." });
    this.#replies.clear();
  }
}

const link = new Link();
