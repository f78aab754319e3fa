// The list of tasks. Only the rows in sight exist as elements, so its length costs nothing.

const SPARE_ROWS = 12; // drawn beyond each edge, so that most steps of a scroll draw nothing
const ORDERS = {
  task: null,
  range: (a, b) => b.marks.includes("inf") - a.marks.includes("inf") || b.magnitude - a.magnitude,
  time: (a, b) => b.time - a.time,
};

class TaskList {
  /** `choose` gets a clicked row, and `scrolled` the first and the last row in sight. */
  constructor(choose, scrolled) {
    this.choose = choose;
    this.scrolled = scrolled;
    this.element = byId("list");
    this.rowHeight = hasLayers ? 38 : 26;
    this.order = "task";
    this.chosen = null;
    byId("browser").classList.toggle("with-results", hasResults);
    this.element.addEventListener("scroll", () => this.keepUp());
    new ResizeObserver(() => this.draw()).observe(this.element);
  }

  show(found) {
    this.found = found;
    this.shown = ORDERS[this.order] ? found.toSorted(ORDERS[this.order]) : found;
    this.places = new Map(this.shown.map((row, place) => [row, place]));
    // Between the rows of a search or of another order, arcs would only mislead.
    this.layout = new ArcLayout(this.shown.length === rows.length && !ORDERS[this.order] ? this.places : new Map());
    byId("browser").style.setProperty("--gutter", `${this.layout.width}px`);
    byId("rows").style.height = `${this.shown.length * this.rowHeight}px`;
    this.drawColumns();
    this.element.scrollTop = 0;
    if (!ORDERS[this.order]) this.reveal(this.chosen);
    this.draw();
  }

  select(row) {
    this.chosen = row;
    this.reveal(row);
    this.draw();
  }

  /** Scroll as little as brings a near row into sight, and put a far one in the middle. */
  reveal(row) {
    if (!this.places.has(row)) return;
    const { scrollTop, clientHeight } = this.element;
    const top = this.places.get(row) * this.rowHeight;
    const nearest = clamp(scrollTop, top + 2 * this.rowHeight - clientHeight, top - this.rowHeight);
    const isFar = Math.abs(nearest - scrollTop) > 3 * this.rowHeight;
    this.element.scrollTop = isFar ? top - clientHeight / 2 : nearest;
  }

  /** The row that is some steps down from the chosen one. */
  neighbour(steps) {
    const place = this.places.get(this.chosen) ?? -1;
    return this.shown[clamp(place + steps, 0, this.shown.length - 1)];
  }

  get rowsInSight() {
    return Math.ceil(this.element.clientHeight / this.rowHeight);
  }

  inSight() {
    const first = Math.max(0, Math.floor(this.element.scrollTop / this.rowHeight));
    return [first, Math.min(this.shown.length, first + this.rowsInSight + 1)];
  }

  keepUp() {
    const [first, last] = this.inSight();
    if (first < this.drawn[0] || last > this.drawn[1]) this.draw();
    else this.scrolled(this.shown.slice(first, last));
  }

  draw() {
    const [top, bottom] = this.inSight();
    const [first, last] = [Math.max(0, top - SPARE_ROWS), Math.min(this.shown.length, bottom + SPARE_ROWS)];
    this.drawn = [first, last];
    replaceContent(
      byId("rows"),
      this.shown.slice(first, last).map((row) => this.drawRow(row)),
      this.layout.draw(this.shown, first, last, this.rowHeight, this.chosen, this.choose),
      !this.shown.length && h("p.empty", "Nothing matches."),
    );
    if (this.places.has(this.chosen)) this.element.setAttribute("aria-activedescendant", `row-${this.chosen.at}`);
    else this.element.removeAttribute("aria-activedescendant");
    this.scrolled(this.shown.slice(top, bottom));
  }

  drawColumns() {
    const sortBy = (order) => {
      this.order = order;
      this.show(this.found);
      this.element.focus();
    };
    const heading = (order, text) =>
      h("button.number", { "aria-pressed": order === this.order, onclick: () => sortBy(order) }, text);
    replaceContent(
      byId("columns"),
      heading("task", "task"),
      h("span", hasLayers ? "summary and layer" : "summary"),
      hasResults && heading("range", "range"),
      heading("time", "est. time"),
    );
  }

  drawRow(row) {
    const place = this.places.get(row);
    const attributes = {
      id: `row-${row.at}`,
      role: "option",
      "aria-selected": row === this.chosen,
      "aria-posinset": place + 1,
      "aria-setsize": this.shown.length,
      style: { top: `${place * this.rowHeight}px`, height: `${this.rowHeight}px` },
      onclick: () => this.choose(row),
    };
    const summary = h("div.summary", h("b", row.action), " ", h("span.faint", row.operands));
    return h(
      `div.row.columns.${row.kind}-row`,
      attributes,
      h("span.number.faint", row.kind === "task" ? String(row.task) : row.kind),
      h("div.does", h("div.text", summary, row.layer && h("div.layer", layerOf(row))), markChips(row)),
      hasResults && h("span.number", rangeText(row.result?.histogram)),
      h("div.number.time", row.time > 0 && [duration(row.time), timeBar(row.times, longestTime)]),
    );
  }
}

function markChips(row) {
  return row.marks.map((mark) => {
    const rules = [...new Set(row.findings.filter((each) => each.severity === mark).map((each) => each.rule))];
    return h(`span.chip.${mark}`, rules.length ? rules[0] + (rules.length > 1 ? ` +${rules.length - 1}` : "") : mark);
  });
}

function rangeText(histogram) {
  return histogram?.counts.length ? `${short(histogram.min, 3)} … ${short(histogram.max, 3)}` : "";
}

function timeBar(times, whole) {
  const part = (cause) => h(`i.${cause}-time`, { style: { width: percent((times[cause] ?? 0) / whole) } });
  return h("div.bar", CAUSES.map(part));
}
