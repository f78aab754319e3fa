// Histograms and curves.

const CHART = { width: 280, height: 128, left: 2, right: 278, top: 6, bottom: 110 };
const CURVE_LEFT = 40; // room for the numbers of the y axis

const scale = (low, high, from, to) => (value) => from + ((value - low) / (high - low || 1)) * (to - from);

function figure(title, subtitle, marks, footing) {
  const box = { viewBox: `0 0 ${CHART.width} ${CHART.height}`, role: "img", "aria-label": `${title}, ${subtitle}` };
  const caption = h("figcaption", h("b", title), " ", h("span.faint", subtitle));
  return h("figure", caption, svg("svg", box, marks), h("p.faint", dotted(footing)));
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
  return figure(name, shape, [axis, bars, labels], footing);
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
  const footing = [`index mode ${mode}`, symmetry !== "none" && symmetry, counted(knots.length, "knot")];
  return figure("table", name ?? "", marks, footing);
}
