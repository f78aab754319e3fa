// The list of tasks. Only the rows in sight exist as elements, so its length costs nothing.

const SPARE_ROWS = 6; // drawn beyond each edge, since a browser scrolls ahead of its scripts
const LINE_HEIGHT = 15;
const RANGE_LETTERS = 14; // a longer range takes room from the layer's name
const [PHONE_WIDTH, ROOMY_WIDTH] = [440, 600]; // of the list; in a narrow one, a row's figures get a line of their own
const ORDERS = {
  task: null,
  range: (a, b) => b.marks.includes("overflow") - a.marks.includes("overflow") || b.magnitude - a.magnitude,
  time: (a, b) => b.time - a.time,
};

class TaskList {
  /** `choose` gets a clicked row, `sort` a clicked column, and `scrolled` the rows in sight. */
  constructor(choose, sort, scrolled) {
    this.sort = sort;
    this.choose = choose;
    this.scrolled = scrolled;
    this.element = byId("list");
    this.names = new LayerNames([...new Set(rows.map(layerOf))]);
    this.order = "task";
    this.chosen = null;
    this.elements = new Map(); // of the rows that are drawn
    this.gutter = byId("rows").appendChild(svg("svg"));
    this.element.addEventListener("scroll", () => this.keepUp());
    new ResizeObserver(() => this.resize()).observe(this.element);
  }

  show(found, order) {
    this.order = order;
    this.shown = ORDERS[this.order] ? found.toSorted(ORDERS[this.order]) : found;
    this.places = new Map(this.shown.map((row, place) => [row, place]));
    byId("nothing").hidden = found.length > 0;
    this.drawColumns();
    this.layOut();
    this.element.scrollTop = 0;
    if (!ORDERS[this.order]) this.reveal(this.chosen);
    this.draw();
  }

  layOut() {
    this.width = this.element.clientWidth;
    const hasFigures = hasResults || rows.some((row) => row.marks.length);
    this.isNarrow = this.width < (hasFigures ? ROOMY_WIDTH : PHONE_WIDTH);
    this.rowHeight = 8 + LINE_HEIGHT * (this.isNarrow ? 2 + hasLayers : 1 + (hasLayers || hasResults));
    // Between the rows of a search or of another order, arcs would only mislead.
    const drawn = this.shown.length === rows.length && !ORDERS[this.order] ? arcs : [];
    this.layout = new ArcLayout(drawn, clamp((this.width - 340) / 4, 12, 90));
    byId("browser").style.setProperty("--gutter", `${this.layout.width}px`);
    byId("browser").classList.toggle("narrow", this.isNarrow);
    byId("rows").style.height = `${this.shown.length * this.rowHeight}px`;
    this.drawRows([]);
    this.nameRoom = this.measureNameRoom();
  }

  /** How many characters of a layer's name fit in a row. */
  measureNameRoom() {
    const probe = byId("rows").appendChild(this.drawRow({ kind: "task", marks: [] }, "0".repeat(100)));
    const name = probe.querySelector(".layer");
    const room = name && Math.floor((100 * name.clientWidth) / name.firstChild.getBoundingClientRect().width);
    probe.remove();
    return room;
  }

  resize() {
    if (this.element.clientWidth !== this.width) {
      const place = this.element.scrollTop / this.rowHeight;
      this.layOut();
      this.element.scrollTop = place * this.rowHeight;
    }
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
    const heading = (order, text) =>
      h(`button.number.${order}`, { "aria-pressed": order === this.order, onclick: () => this.sort(order) }, text);
    replaceContent(
      byId("columns"),
      heading("task", "task"),
      h("span.text", hasLayers ? "summary and layer" : "summary"),
      hasResults && heading("range", "range"),
      heading("time", "est. time"),
    );
  }

  shortName(row) {
    const taken = this.isNarrow ? 0 : Math.max(rangeText(row).length - RANGE_LETTERS, 0);
    return this.names.shortened(layerOf(row), this.nameRoom - taken);
  }

  drawRow(row, layer = this.shortName(row)) {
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
    const summary = h("div.text.summary", h("b", row.action), " ", h("span.faint", row.operands));
    const name = h("div.text.layer", { title: layerOf(row) }, h("bdi", layer));
    const marks = h("div.marks", markChips(row));
    const alarm = row.marks.includes("overflow") ? "overflow" : "";
    const range = hasResults && h(`span.number.range.${alarm}`, rangeText(row));
    const time = h("div.number.time", row.time > 0 && [duration(row.time), timeBar(row.times, longestTime)]);
    const lines = this.isNarrow
      ? [summary, hasLayers && name, [marks, range, time]]
      : [[summary, marks, time], (hasLayers || hasResults) && [name, range, range && h("span.time")]];
    const body = h("div.lines", (isTensor(row) ? [summary] : lines).map((line) => line && h("div.line", line)));
    return h(`div.row.columns.${row.kind}-row`, attributes, h("span.number.task.faint", labelOf(row)), body);
  }
}

function markChips(row) {
  return row.marks.map((mark) => {
    const rules = [...new Set(row.findings.filter((each) => each.severity === mark).map((each) => each.rule))];
    return h(`span.chip.${mark}`, rules.length ? rules[0] + (rules.length > 1 ? ` +${rules.length - 1}` : "") : mark);
  });
}

function rangeText({ range, result }) {
  if (!range) return "";
  const bound = (value) => short(value, Math.abs(value) < 0.1 ? 1 : 3).replace("Infinity", "inf");
  const [low, high] = range;
  if (low > high) return Number.isFinite(high) ? `up to ${bound(high)}` : `down to ${bound(low)}`;
  return (result.sums ? "sums " : "") + (low === high ? bound(low) : `${bound(low)} … ${bound(high)}`);
}

function timeBar(times, whole) {
  const part = (cause) => h(`i.${cause}-time`, { style: { width: percent(times[cause] / whole) } });
  return h("div.bar", causesIn(times).filter((cause) => times[cause] > whole / 200).map(part));
}

// The dataflow beside the list. As in a graph of commits, each writer has a lane that runs down to its last reader.

// In pixels. The nodes lie at x = 0.
const NODE_MARGIN = 9;
const NEAREST_LANE = 12;
const LANE_WIDTH = 9;

/** The updates of a state share a lane, since a language model has two for each of its layers. */
const laneOwner = (arc) => (arc.reader.access ? arc.reader : arc.writer);

class ArcLayout {
  /** More lanes than fit in `room` move closer together. */
  constructor(drawn, room) {
    this.arcs = drawn;
    this.lanes = this.assignLanes();
    const farthest = greatest([...this.lanes.values()]);
    this.laneWidth = Math.min(LANE_WIDTH, room / farthest);
    this.width = 2 * NODE_MARGIN + NEAREST_LANE + farthest * this.laneWidth;
  }

  /** The shortest choose first, so that long arcs go around them. */
  assignLanes() {
    const spans = new Map();
    for (const arc of this.arcs) {
      const [top, bottom] = [arc.writer.at, arc.reader.at];
      const [first, last] = spans.get(laneOwner(arc)) ?? [top, bottom];
      if (bottom - top > 1) spans.set(laneOwner(arc), [Math.min(top, first), Math.max(bottom, last)]);
    }
    const taken = []; // for each lane, the gaps between rows that are in use
    const lanes = new Map();
    for (const [owner, [top, bottom]] of [...spans].sort(([, a], [, b]) => a[1] - a[0] - (b[1] - b[0]))) {
      let lane = taken.findIndex((gaps) => !gaps.subarray(top, bottom).includes(1));
      if (lane < 0) lane = taken.push(new Uint8Array(rows.length)) - 1;
      taken[lane].fill(1, top, bottom);
      lanes.set(owner, lane);
    }
    return lanes;
  }

  /** The part beside the rows from `first` up to `last`, with the chosen row's arcs on top. */
  draw(shown, first, last, rowHeight, chosen, follow) {
    const y = (place) => (clamp(place, first - 1, last) - first + 0.5) * rowHeight;
    const isChosen = (arc) => arc.writer === chosen || arc.reader === chosen;
    // Arcs of one writer that only pass by lie on top of each other, so the nearest stands for them all.
    const paths = new Map();
    for (const arc of this.arcs) {
      if (arc.writer.at >= last || arc.reader.at < first) continue;
      const path = this.path(arc, y(arc.writer.at), y(arc.reader.at));
      if (!paths.has(path) || isChosen(arc)) paths.set(path, arc);
    }
    const placeOf = (event) => (event.clientY - byId("rows").getBoundingClientRect().top) / rowHeight - 0.5;
    const order = ([, a], [, b]) => isChosen(a) - isChosen(b) || b.reader.at - a.reader.at;
    const lines = [...paths].sort(order).map(([d, arc]) =>
      svg(
        `g.arc.${arc.route}.${isChosen(arc) ? "chosen" : ""}.${arc.doubt ? "doubtful" : ""}`,
        { onclick: (event) => follow(this.farEnd(arc, chosen, placeOf(event))) },
        svg("title", `${arc.doubt ? "perhaps " : ""}${nameOf(arc.writer)} → ${nameOf(arc.reader)}: ${arcText(arc)}`),
        svg("path.reach", { d }),
        svg("path.stroke", { d }),
      ),
    );
    const nodes = shown.slice(first, last).map((row, at) => drawNode(row, y(first + at), row === chosen));
    const [width, height] = [this.width, (last - first) * rowHeight];
    const box = { width, height, viewBox: `${NODE_MARGIN - width} 0 ${width} ${height}` };
    return svg("svg.arcs", { ...box, "aria-hidden": true, style: { top: `${first * rowHeight}px` } }, lines, nodes);
  }

  path(arc, top, bottom) {
    if (arc.reader.at - arc.writer.at === 1) return `M0 ${top}V${bottom}`;
    const x = -NEAREST_LANE - this.lanes.get(laneOwner(arc)) * this.laneWidth;
    return `M0 ${top}L${x + 6} ${top + 3}q-6 1.5 -6 8V${bottom - 11}q0 6.5 6 8L0 ${bottom}`;
  }

  /** Where a click at this place in the list leads: away from the chosen row, or else from the pointer. */
  farEnd(arc, chosen, place) {
    if (arc.writer === chosen) return arc.reader;
    if (arc.reader === chosen) return arc.writer;
    return place - arc.writer.at > arc.reader.at - place ? arc.writer : arc.reader;
  }
}

function drawNode(row, y, isChosen) {
  const classes = `node.${row.kind}-node.${isChosen ? "chosen" : ""}`;
  if (row.kind === "task") return svg(`circle.${classes}`, { cx: 0, cy: y, r: isChosen ? 4.5 : 3 });
  return svg(`rect.${classes}`, { x: -3.5, y: y - 3.5, width: 7, height: 7 });
}

const arcText = (arc) => dotted([arc.operand, (arc.size ? `${bytes(arc.size)} ` : "") + ROUTES[arc.route]]);
