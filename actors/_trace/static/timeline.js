// The bars of a trace. An hour's wait for a person would leave no room for the work, so long gaps are shortened.

// Return a function from a Unix time to its place on a line without the long gaps.
function timeScale(steps, shares) {
  const work = steps.filter((step) => step.kind !== "invocation" && step.kind !== "question")
    .flatMap((step) => step.work).sort((a, b) => a[0] - b[0]);
  const longest = Math.max(4 * (shares.model + shares.tool) / Math.max(work.length, 16), 0.001); // About four steps' worth.
  const last = steps.reduce((latest, step) => Math.max(latest, step.end), 0);
  const gaps = []; // Each with its start, its end, and the time removed before it.
  let reached = steps[0]?.start ?? 0, removed = 0;
  for (const [start, end] of [...work, [last, 0]]) {
    if (start - reached > 2 * longest) {
      gaps.push([reached, start, removed]);
      removed += start - reached - longest;
    }
    reached = Math.max(reached, end);
  }
  return (time) => {
    let low = 0, high = gaps.length;
    while (low < high) {
      const middle = (low + high) >> 1;
      if (gaps[middle][0] <= time) low = middle + 1; else high = middle;
    }
    if (!low) return time;
    const [start, end, before] = gaps[low - 1];
    if (time < end) return start - before + longest * (time - start) / (end - start);
    return start - before + longest + time - end;
  };
}

// A thin bar for a step's whole life, and a thick one for its work, within the times `from` and `to`.
function track(step, scale, [from, to]) {
  const place = (time) => 100 * Math.min(1, Math.max(0, (scale(time) - scale(from)) / (scale(to) - scale(from) || 1)));
  const bar = (className, [start, end]) => {
    const element = make("span", `bar ${className}`);
    element.classList.toggle("shortened", className === "question" && scale(end) - scale(start) < 0.9 * (end - start));
    element.style.left = `min(${place(start)}%, 100% - 3px)`;
    element.style.width = `${place(end) - place(start)}%`;
    return element;
  };
  const neverRan = step.tone === "blocked" && !step.duration;
  return make("span", "track", bar(`span ${step.kind}`, [step.start, step.end]), ...step.work.map((span) => bar(neverRan ? "blocked" : step.kind, span)));
}

// One tick for each step, and a tall one for each decision, so that a single block among thousands shows.
function drawOverview(canvas, steps, firstInView, countInView) {
  const style = getComputedStyle(canvas), pen = canvas.getContext("2d");
  const width = canvas.width = canvas.clientWidth * devicePixelRatio, height = canvas.height = canvas.clientHeight * devicePixelRatio;
  const unit = width / steps.length;
  const paint = (colour, test, top, least) => {
    pen.fillStyle = style.getPropertyValue(`--${colour}`);
    const tick = Math.min(Math.max(unit - 2, least), 5 * devicePixelRatio);
    steps.forEach((step, index) => {
      const left = Math.max(0, Math.min((index + 0.5) * unit - tick / 2, width - tick));
      if (test(step)) pen.fillRect(left, height * top, tick, height * (1 - 2 * top));
    });
  };
  pen.fillStyle = style.getPropertyValue("--chosen");
  pen.fillRect(firstInView * unit, 0, Math.max(countInView * unit, 6), height);
  paint("invocation", () => true, 0.42, 1);
  for (const tone of Object.keys(SIGNS).reverse()) paint(tone, (step) => step.tone === tone, 0.22, 2);
}
