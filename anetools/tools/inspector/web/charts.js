// Histograms and curves.

const CHART = { width: 280, height: 128, left: 2, right: 278, top: 6, bottom: 110 };
const CURVE_LEFT = 40; // room for the numbers of the y axis

const scale = (low, high, from, to) => (value) => from + ((value - low) / (high - low || 1)) * (to - from);

function figure(title, subtitle, marks, footing) {
  const box = { viewBox: `0 0 ${CHART.width} ${CHART.height}`, role: "img", "aria-label": `${title}, ${subtitle}` };
  return h("figure", h("figcaption", h("b", title), " ", h("span.faint", subtitle)), svg("svg", box, marks), h("p.faint", footing));
}

function xLabels(low, high, x) {
  const label = (value, anchor) => svg("text", { x: x(value), y: CHART.height - 4, "text-anchor": anchor }, short(value));
  const hasRoomForZero = x(0) > x(low) + 50 && x(0) < x(high) - 50;
  return [label(low, "start"), label(high, "end"), hasRoomForZero && label(0, "middle")];
}

/** Heights go by the square root, which keeps the outliers in sight. */
function histogramFigure({ name, shape, size, zeros, infinite, counts, min, max }) {
  const share = (count) => `${short((100 * count) / size, 2)}%`;
  const footing = [counted(size, "value"), zeros && `${share(zeros)} zero`, infinite && `${grouped(infinite)} not finite`];
  const y = scale(0, Math.sqrt(greatest(counts)), CHART.bottom, CHART.top);
  const edge = scale(0, counts.length, min, max);
  const isConstant = counts.length === 1;
  const width = isConstant ? 12 : (CHART.right - CHART.left) / counts.length;
  const left = isConstant ? (CHART.width - width) / 2 : CHART.left;
  const bars = counts.map((count, bin) => {
    const top = Math.min(y(Math.sqrt(count)), CHART.bottom - 1.5);
    const place = { x: left + bin * width, y: top, width: width - 0.8, height: CHART.bottom - top };
    return count && svg("rect.bin", place, svg("title", `${short(edge(bin))} to ${short(edge(bin + 1))}: ${grouped(count)}`));
  });
  const labels = isConstant
    ? svg("text", { x: CHART.width / 2, y: CHART.height - 4, "text-anchor": "middle" }, short(min, 5))
    : counts.length && xLabels(min, max, scale(min, max, CHART.left, CHART.right));
  const axis = svg("path.axis", { d: `M${CHART.left} ${CHART.bottom}H${CHART.right}` });
  return figure(name, shape, [axis, bars, labels], footing.filter(Boolean).join(" · "));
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
  const dots = knots
    .filter(([, result]) => result !== null)
    .map(([input, result]) => svg("circle.knot", { cx: x(input), cy: y(result), r: 1.7 }, svg("title", `${input} → ${result}`)));
  const axes = `M${CURVE_LEFT} ${y(clamp(0, low, high))}H${CHART.right}M${x(clamp(0, left, right))} ${CHART.top}V${CHART.bottom}`;
  const yLabel = (value) => svg("text", { x: CURVE_LEFT - 5, y: y(value) + 3, "text-anchor": "end" }, short(value, 3));
  const marks = [svg("path.axis", { d: axes }), svg("path.curve", { d: steps.join("") }), dots, yLabel(low), yLabel(high)];
  const footing = `index mode ${mode} · symmetry ${symmetry} · ${counted(knots.length, "knot")}`;
  return figure("table", name ?? "", [marks, xLabels(left, right, x)], footing);
}
