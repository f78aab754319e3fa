// The list of tasks. Only the rows in sight exist as elements, so its length costs nothing.

const SPARE_ROWS = 6; // drawn beyond each edge, since a browser scrolls ahead of its scripts
const ORDERS = {
  task: null,
  range: (a, b) => b.marks.includes("overflow") - a.marks.includes("overflow") || b.magnitude - a.magnitude,
  time: (a, b) => b.time - a.time,
};

class TaskList {
  /** `choose` gets a clicked row, and `scrolled` the rows in sight. */
  constructor(choose, scrolled) {
    this.choose = choose;
    this.scrolled = scrolled;
    this.element = byId("list");
    this.rowHeight = hasLayers ? 38 : 26;
    this.order = "task";
    this.chosen = null;
    this.elements = new Map(); // of the rows that are drawn
    this.gutter = byId("rows").appendChild(svg("svg"));
    byId("browser").classList.toggle("with-results", hasResults);
    this.element.addEventListener("scroll", () => this.keepUp());
    new ResizeObserver(() => this.draw()).observe(this.element);
  }

  show(found) {
    this.found = found;
    this.shown = ORDERS[this.order] ? found.toSorted(ORDERS[this.order]) : found;
    this.places = new Map(this.shown.map((row, place) => [row, place]));
    // Between the rows of a search or of another order, arcs would only mislead.
    this.layout = new ArcLayout(this.shown.length === rows.length && !ORDERS[this.order] ? arcs : []);
    byId("browser").style.setProperty("--gutter", `${this.layout.width}px`);
    byId("rows").style.height = `${this.shown.length * this.rowHeight}px`;
    byId("nothing").hidden = found.length > 0;
    this.drawColumns();
    this.drawRows([]);
    this.element.scrollTop = 0;
    if (!ORDERS[this.order]) this.reveal(this.chosen);
    this.draw();
  }

  select(row) {
    this.elements.get(this.chosen)?.setAttribute("aria-selected", false);
    this.elements.get(row)?.setAttribute("aria-selected", true);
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

  /** From which place in the list up to which, with some more on each side. */
  inSight(spare) {
    const first = Math.floor(this.element.scrollTop / this.rowHeight);
    return [first - spare, first + this.rowsInSight + 1 + spare].map((place) => clamp(place, 0, this.shown.length));
  }

  keepUp() {
    const [first, last] = this.inSight(SPARE_ROWS / 2);
    const [from, to] = this.drawn;
    if (first > to || last < from) this.draw(0); // after a leap, the next frame is likely to leap again
    else if (first < from || last > to) this.draw();
    else this.scrolled(this.shown.slice(...this.inSight(0)));
  }

  draw(spare = SPARE_ROWS) {
    const inSight = this.shown.slice(...this.inSight(0));
    const [first, last] = (this.drawn = this.inSight(spare));
    this.drawRows(this.shown.slice(first, last));
    const drawing = this.layout.draw(this.shown, first, last, this.rowHeight, this.chosen, this.choose);
    this.gutter.replaceWith(drawing);
    this.gutter = drawing;
    if (this.places.has(this.chosen)) this.element.setAttribute("aria-activedescendant", `row-${this.chosen.at}`);
    else this.element.removeAttribute("aria-activedescendant");
    this.scrolled(inSight);
  }

  /** Keep the elements that are still wanted, and add the missing ones in order. */
  drawRows(wanted) {
    for (const [row, element] of this.elements) {
      if (wanted.includes(row)) continue;
      element.remove();
      this.elements.delete(row);
    }
    let next = this.gutter;
    for (const row of wanted.toReversed()) {
      if (!this.elements.has(row)) this.elements.set(row, byId("rows").insertBefore(this.drawRow(row), next));
      next = this.elements.get(row);
    }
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
      h("div.does", h("div.text", summary, row.layer && h("div.layer", h("bdi", layerOf(row)))), markChips(row)),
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
  const bound = (value) => short(value, Math.abs(value) < 0.1 ? 1 : 3);
  return histogram?.counts.length ? `${bound(histogram.min)} … ${bound(histogram.max)}` : "";
}

function timeBar(times, whole) {
  const part = (cause) => h(`i.${cause}-time`, { style: { width: percent(times[cause] / whole) } });
  return h("div.bar", CAUSES.filter((cause) => times[cause] > whole / 200).map(part));
}
