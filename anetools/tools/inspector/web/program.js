// The content that content.py wrote, with links between its parts.

const program = JSON.parse(byId("content").textContent);
const rows = program.rows;
const tasks = rows.filter((row) => row.kind === "task");
const cpuRows = rows.filter((row) => row.kind === "cpu");

// What time is spent on. The last two belong to no task.
const CAUSES = {
  compute: "multiply-adds",
  weights: "loading weights",
  activations: "tensors in DRAM",
  l2: "tensors in L2",
  planar: "the planar engine",
  transposes: "transposes",
  overhead: "starting tasks",
  cpu: "layers on the CPU",
  call: "further calls",
};
const ROUTES = { l2: "in L2", chain: "chained", dram: "through DRAM", weights: "as weights", cpu: "on the CPU" };
const FP16_MAX = 65504;

const verdictsByLayer = Map.groupBy(
  program.verdicts.flatMap((verdict) => [...new Set(verdict.layers)].map((layer) => ({ ...verdict, layer }))),
  (verdict) => verdict.layer,
);
const hasVerdict = (row, outcome) => row.verdicts.some((each) => each.verdict === outcome);

rows.forEach((row, at) => {
  row.at = at;
  row.findings ??= [];
  row.verdicts = verdictsByLayer.get(row.layer) ?? [];
  row.patterns = [];
  row.time = sum(Object.values(row.times ?? {}));
  row.reads = [];
  row.readBy = [];
  row.range = row.result && rangeOf(row.result);
  const { min, max } = row.result?.histogram ?? {};
  row.magnitude = greatest([min, max, ...(row.range ?? [])].filter(Number.isFinite).map(Math.abs));
  row.marks = marksOf(row);
});

const patterns = program.cost?.patterns ?? [];
for (const pattern of patterns) pattern.tasks.forEach((task) => tasks[task].patterns.push(pattern));

const arcs = program.arcs.map(([writer, reader, route, size, operand, doubt]) => {
  const arc = { writer: rows[writer], reader: rows[reader], route, size, operand, doubt: rows[doubt] };
  arc.reader.reads.push(arc);
  arc.writer.readBy.push(arc);
  return arc;
});

const causesIn = (times) => Object.keys(CAUSES).filter((cause) => times[cause]);
const timesOfTasks = Object.fromEntries(
  Object.keys(CAUSES).map((cause) => [cause, sum(tasks.map((task) => task.times?.[cause] ?? 0))]),
);
const totalTimes = program.cost?.times ?? timesOfTasks;
const totalTime = sum(Object.values(totalTimes));
const longestTime = greatest(tasks.map((task) => task.time));
const hasLayers = rows.some((row) => row.layer);
const hasResults = tasks.some((task) => task.result);

/** The least and the greatest value. Where some overflow, these are the true values, as far as they are known. */
function rangeOf({ histogram: { min, max }, infinities: [hasLow, hasHigh], sums, true_value: value }) {
  if (sums) return sums;
  const [low, high] = [hasLow ? -Infinity : (min ?? Infinity), hasHigh ? Infinity : (max ?? -Infinity)];
  if (value === null || Math.abs(value) <= FP16_MAX) return [low, high];
  return value < 0 ? [value, high] : [low, value];
}

/** What deserves a look, the worst first. inf is an infinity without an overflow. */
function marksOf(row) {
  const has = (severity) => row.findings.some((finding) => finding.severity === severity);
  const marks = {
    error: has("error"),
    overflow: row.result?.overflow || row.result?.overflows,
    defect: hasVerdict(row, "defect"),
    warning: has("warning"),
    refused: hasVerdict(row, "refused"),
    inf: row.result?.histogram.infinite && !row.result.overflow,
  };
  return Object.keys(marks).filter((name) => marks[name]);
}

const isTensor = (row) => row.kind !== "task" && row.kind !== "cpu";
const labelOf = (row) => String(row.task ?? (row.kind === "cpu" ? "CPU" : row.kind));
const nameOf = (row) => (row.kind === "task" ? `task ${row.task}` : labelOf(row));
const addressOf = (row) => (row.kind === "task" ? `task=${row.task}` : `row=${row.at}`);
const layerOf = (row) => dotted([row.layer, row.module !== row.layer && row.module]);

/** Shortens the names of layers, and keeps what tells them apart. */
class LayerNames {
  constructor(names) {
    this.tree = new Map(); // of the parts of the names, from their start
    for (const name of names) {
      this.parts(name).reduce((node, part) => node.get(part) ?? node.set(part, new Map()).get(part), this.tree);
    }
    const words = [...new Set(names.flatMap((name) => name.match(/[a-z]+/gi) ?? []))].sort();
    const shared = (a, b = "") => [...`${a} `].findIndex((letter, at) => letter !== b[at]);
    const needed = (word, at) => 1 + Math.max(shared(word, words[at - 1]), shared(word, words[at + 1]));
    this.letters = new Map(words.map((word, at) => [word, needed(word, at)])); // that no other word starts with
  }

  parts(name) {
    return name.match(/[^/._ ]*[/._ ]*/g).filter(Boolean);
  }

  /** First go the parts that follow from those before them, and then the ends of words. */
  shortened(name, room) {
    const parts = this.parts(name);
    const text = () => parts.join("").replace(/…+/g, "…");
    let node = this.tree;
    parts.slice().forEach((part, at, all) => {
      const isNeeded = node.size > 1 || at === all.length - 1 || /\d/.test(part) || /^\d/.test(all[at + 1]);
      if (!isNeeded && part.length > 2 && text().length > room) parts[at] = "…";
      node = node.get(part);
    });
    let shown = text();
    for (let keep = 12; keep > 1 && shown.length > room; keep--) {
      shown = text().replace(/[a-z]+/gi, (word) => {
        const letters = Math.max(keep, this.letters.get(word));
        return letters + 1 < word.length ? `${word.slice(0, letters)}…` : word;
      });
    }
    return shown;
  }
}
