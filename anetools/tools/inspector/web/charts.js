// Histograms, curves, and the strip above the list.

const CHART = { width: 280, height: 128, left: 2, right: 278, top: 6, bottom: 110 };
const CURVE_LEFT = 40; // room for the numbers of the y axis

const scale = (low, high, from, to) => (value) => from + ((value - low) / (high - low || 1)) * (to - from);

function figure(title, subtitle, marks, footing, numbers) {
  const box = { viewBox: `0 0 ${CHART.width} ${CHART.height}`, role: "img", "aria-label": `${title}, ${subtitle}` };
  const caption = h("figcaption", h("b", title), " ", h("span.faint", subtitle));
  return h("figure", caption, svg("svg", box, marks), h("p.faint", dotted(footing)), numbers);
}

/** The numbers behind a chart, as text that can be copied. */
function numberTable(title, headings, lines) {
  const line = (tag, cells) => h("tr", cells.map((cell) => h(tag, String(cell))));
  const table = h("table.numbers", line("th", headings), lines.map((cells) => line("td", cells)));
  return lines.length > 0 && h("details", h("summary", title), table);
}

const xLabel = (value, x, anchor) => svg("text", { x, y: CHART.height - 4, "text-anchor": anchor }, short(value));

function xLabels(low, high, x) {
  const label = (value, anchor) => xLabel(value, x(value), anchor);
  const hasRoomForZero = x(0) > x(low) + 50 && x(0) < x(high) - 50;
  return [label(low, "start"), label(high, "end"), hasRoomForZero && label(0, "middle")];
}

/** Heights go by the square root, which keeps the outliers in sight. */
function histogramFigure({ name, shape, size, zeros, infinite, counts, min, max }) {
  const zeroShare = zeros < size / 100 ? grouped(zeros) : `${short((100 * zeros) / size, 3)}%`;
  const footing = [counted(size, "value"), zeros && `${zeroShare} zero`, infinite && `${grouped(infinite)} inf`];
  const y = scale(0, Math.sqrt(greatest(counts)), CHART.bottom, CHART.top);
  const edge = scale(0, counts.length, min, max);
  const isConstant = counts.length === 1;
  const width = isConstant ? 12 : (CHART.right - CHART.left) / counts.length;
  const left = isConstant ? (CHART.width - width) / 2 : CHART.left;
  const bars = counts.map((count, bin) => {
    const top = Math.min(y(Math.sqrt(count)), CHART.bottom - 1.5);
    const place = { x: left + bin * width, y: top, width: width - 0.8, height: CHART.bottom - top };
    const title = svg("title", `${short(edge(bin))} to ${short(edge(bin + 1))}: ${grouped(count)}`);
    return count && svg("rect.bin", place, title);
  });
  const labels = isConstant
    ? xLabel(min, CHART.width / 2, "middle")
    : counts.length && xLabels(min, max, scale(min, max, CHART.left, CHART.right));
  const axis = svg("path.axis", { d: `M${CHART.left} ${CHART.bottom}H${CHART.right}` });
  const bins = counts.map((count, bin) => [short(edge(bin)), short(edge(bin + 1)), count]).filter((each) => each[2]);
  return figure(name, shape, [axis, bars, labels], footing, numberTable("bins", ["from", "to", "count"], bins));
}

function tableFigure({ name, mode, symmetry, points, knots }) {
  const results = points.map(([, result]) => result).filter((result) => result !== null);
  const [left, right] = [points[0][0], points.at(-1)[0]];
  const [low, high] = results.length ? [Math.min(...results), Math.max(...results)] : [0, 0];
  const x = scale(left, right, CURVE_LEFT, CHART.right);
  const y = scale(low, high, CHART.bottom, CHART.top);
  const steps = points.map(([input, result], at) => {
    const startsAnew = at === 0 || points[at - 1][1] === null;
    return result === null ? "" : `${startsAnew ? "M" : "L"}${x(input)} ${y(result)}`;
  });
  const dot = ([input, result]) =>
    svg("circle.knot", { cx: x(input), cy: y(result), r: 1.5 }, svg("title", `${input} → ${result}`));
  const yLabel = (value) => svg("text", { x: CURVE_LEFT - 5, y: y(value) + 3, "text-anchor": "end" }, short(value, 3));
  const marks = [
    svg("path.axis", { d: `M${CURVE_LEFT} ${y(clamp(0, low, high))}H${CHART.right}` }),
    svg("path.axis", { d: `M${x(clamp(0, left, right))} ${CHART.top}V${CHART.bottom}` }),
    svg("path.curve", { d: steps.join("") }),
    knots.filter(([, result]) => result !== null).map(dot),
    xLabels(left, right, x),
    [low, high].map(yLabel),
  ];
  const footing = [`index mode ${mode}`, symmetry !== "none" && symmetry];
  const values = knots.map(([input, result]) => [input, result ?? "infinite"]);
  return figure("LUT", name ?? "", marks, footing, numberTable(counted(knots.length, "knot"), ["x", "y"], values));
}

// The whole program at a glance: a bar for each task's time, ticks for findings, and dots for the results' size.

const STRIP_HEIGHT = 100;
const MIN_BARS = 8;
const MAX_BARS = 1000; // beyond this, a bar shows the slowest of several tasks
const STRIP_SLOTS = Math.max(tasks.length, 1);

function drawStrip(choose) {
  const strip = byId("strip");
  strip.hidden = tasks.length < MIN_BARS;
  if (strip.hidden) return;
  const step = Math.ceil(STRIP_SLOTS / MAX_BARS);
  const groups = [];
  for (let first = 0; first < tasks.length; first += step) groups.push(tasks.slice(first, first + step));
  const box = { viewBox: `0 0 ${STRIP_SLOTS / step} ${STRIP_HEIGHT}`, preserveAspectRatio: "none" };
  replaceContent(byId("strip-plot"), svg("svg", box, timeBars(groups), hasResults && rangeDots(groups), ticks(groups)));

  const taskAt = ({ clientX }) => tasks[Math.floor((clientX / strip.clientWidth) * STRIP_SLOTS)] ?? tasks.at(-1);
  const caption = (text) => (byId("strip-caption").textContent = text);
  const legend = `▾ bars: time${hasResults ? " · dots: largest value, 1 to 65504 (log)" : ""}`;
  strip.addEventListener("click", (event) => choose(taskAt(event)));
  strip.addEventListener("mousemove", (event) => {
    const task = taskAt(event);
    caption(dotted([nameOf(task), task.action, task.layer, duration(task.time)]));
  });
  strip.addEventListener("mouseleave", () => caption(legend));
  caption(legend);
}

function timeBars(groups) {
  const slowest = groups.map((group) => group.toSorted(ORDERS.time)[0]);
  const width = groups.length > 300 ? 1 : 0.84;
  const bases = slowest.map(() => STRIP_HEIGHT);
  return causesIn(timesOfTasks).map((cause) => {
    const bars = slowest.map((task, at) => {
      const height = (0.86 * STRIP_HEIGHT * (task.times?.[cause] ?? 0)) / (longestTime || 1);
      bases[at] -= height;
      return `M${at + (1 - width) / 2} ${bases[at]}h${width}v${height}h${-width}z`;
    });
    return svg(`path.${cause}-time`, { d: bars.join("") });
  });
}

function rangeDots(groups) {
  const y = scale(0, Math.log(FP16_MAX), STRIP_HEIGHT - 4, 4);
  const dots = groups.map((group, at) => {
    const magnitude = greatest(group.map((task) => task.magnitude));
    return magnitude > 1 ? `M${at + 0.5} ${y(Math.log(Math.min(magnitude, FP16_MAX)))}h0.001` : "";
  });
  return svg("path.dots", { d: dots.join("") });
}

function ticks(groups) {
  return ["warning", "defect", "overflow", "error"].map((mark) => {
    const tick = (group, at) => (group.some((task) => task.marks.includes(mark)) ? `M${at} 0h1v8h-1z` : "");
    return svg(`path.tick.${mark}`, { d: groups.map(tick).join("") });
  });
}

/** Lay an element over the tasks among these rows. */
function markOnStrip(id, marked) {
  const numbers = marked.filter((row) => row?.kind === "task").map((row) => row.task);
  const [first, last] = [Math.min(...numbers), Math.max(...numbers)];
  byId(id).hidden = !numbers.length;
  byId(id).style.left = percent(first / STRIP_SLOTS);
  byId(id).style.width = percent((last + 1 - first) / STRIP_SLOTS);
}
