// The content that content.py wrote, with links between its parts.

const program = JSON.parse(byId("content").textContent);
const rows = program.rows;
const tasks = rows.filter((row) => row.kind === "task");
const hostRows = rows.filter((row) => row.kind === "host");

const CAUSES = ["compute", "weights", "activations", "l2", "planar", "transposes", "overhead"];
const ROUTES = { l2: "in L2", chain: "chained", dram: "through DRAM", weights: "as weights", host: "on the host" };
const FP16_MAX = 65504;

rows.forEach((row, at) => {
  row.at = at;
  row.findings ??= [];
  row.time = sum(Object.values(row.times ?? {}));
  row.reads = [];
  row.readBy = [];
  row.magnitude = magnitudeOf(row.result?.histogram);
  row.marks = marksOf(row);
});

const arcs = program.arcs.map(([writer, reader, route, size]) => {
  const arc = { writer: rows[writer], reader: rows[reader], route, size };
  arc.reader.reads.push(arc);
  arc.writer.readBy.push(arc);
  return arc;
});

const totalTime = sum(tasks.map((task) => task.time));
const longestTime = greatest(tasks.map((task) => task.time));
const hasLayers = rows.some((row) => row.layer);
const hasResults = tasks.some((task) => task.result);

/** The largest finite magnitude in a result. */
function magnitudeOf(histogram) {
  return histogram?.counts.length ? Math.max(-histogram.min, histogram.max) : 0;
}

/** What deserves a look, the worst first: error, overflow, warning or inf without an overflow. */
function marksOf(row) {
  const has = (severity) => row.findings.some((finding) => finding.severity === severity);
  const marks = {
    error: has("error"),
    overflow: row.result?.overflow || row.result?.overflows,
    warning: has("warning"),
    inf: row.result?.histogram.infinite && !row.result.overflow,
  };
  return Object.keys(marks).filter((name) => marks[name]);
}

const nameOf = (row) => (row.kind === "task" ? `task ${row.task}` : row.kind);
const addressOf = (row) => (row.kind === "task" ? `task=${row.task}` : `row=${row.at}`);
const layerOf = (row) => dotted([row.layer, row.module]);
