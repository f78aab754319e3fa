// The dataflow beside the list. As in a graph of commits, each writer has a lane that runs down to its last reader.

// In pixels. The nodes lie at x = 0.
const NODE_MARGIN = 9;
const NEAREST_LANE = 12;
const LANE_WIDTH = 9;
const ROOM_FOR_LANES = 90; // more lanes than fit move closer together

class ArcLayout {
  constructor(drawn) {
    this.arcs = drawn;
    this.lanes = this.assignLanes();
    const farthest = greatest([...this.lanes.values()]);
    this.laneWidth = Math.min(LANE_WIDTH, ROOM_FOR_LANES / farthest);
    this.width = 2 * NODE_MARGIN + NEAREST_LANE + farthest * this.laneWidth;
  }

  /** The shortest choose first, so that long arcs go around them. */
  assignLanes() {
    const spans = new Map();
    for (const arc of this.arcs) {
      const [top, bottom] = [arc.writer.at, arc.reader.at];
      if (bottom - top > 1) spans.set(arc.writer, [top, Math.max(bottom, spans.get(arc.writer)?.[1] ?? 0)]);
    }
    const taken = []; // for each lane, the gaps between rows that are in use
    const lanes = new Map();
    for (const [writer, [top, bottom]] of [...spans].sort(([, a], [, b]) => a[1] - a[0] - (b[1] - b[0]))) {
      let lane = taken.findIndex((gaps) => !gaps.subarray(top, bottom).includes(1));
      if (lane < 0) lane = taken.push(new Uint8Array(rows.length)) - 1;
      taken[lane].fill(1, top, bottom);
      lanes.set(writer, lane);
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
        `g.arc.${arc.route}.${isChosen(arc) ? "chosen" : ""}`,
        { onclick: (event) => follow(this.farEnd(arc, chosen, placeOf(event))) },
        svg("title", `${nameOf(arc.writer)} → ${nameOf(arc.reader)}: ${arcText(arc)}`),
        svg("path.reach", { d }),
        svg("path.line", { d }),
      ),
    );
    const nodes = shown.slice(first, last).map((row, at) => drawNode(row, y(first + at), row === chosen));
    const [width, height] = [this.width, (last - first) * rowHeight];
    const box = { width, height, viewBox: `${NODE_MARGIN - width} 0 ${width} ${height}` };
    return svg("svg.arcs", { ...box, "aria-hidden": true, style: { top: `${first * rowHeight}px` } }, lines, nodes);
  }

  path(arc, top, bottom) {
    if (arc.reader.at - arc.writer.at === 1) return `M0 ${top}V${bottom}`;
    const x = -NEAREST_LANE - this.lanes.get(arc.writer) * this.laneWidth;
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

const arcText = (arc) => (arc.size ? `${bytes(arc.size)} ` : "") + ROUTES[arc.route];
