// The pane for the program as a whole, the page's header, and the legend.

const KEYS = {
  "/": "search; Enter goes to the first match",
  "↑ ↓  j k": "the previous or the next row; also Page Up, Page Down, Home and End",
  "← →  h l": "follow the widest arc to the writer, or to the reader",
  Enter: "go into the details",
  f: "scroll to the fields, or to the one that the search found",
  d: "show or fold the fields at their defaults",
  t: "light or dark",
  Esc: "clear the search, then back to this overview",
};
const SEARCHES = {
  "conv 3x3": "every word must be in the layer, the summary or a rule's name",
  "task 12": "one task; also #12",
  "layer 3": "a number in the layer's name",
  "op_mode=conv": "a field's value, by any ending of its path, where that part of the chip is in use",
  mac_cfg: "the tasks that use a register or a field; also by address, as 0xc804",
  "is:error": "or warning, overflow, inf, refused, unknown, eligible, defect, cpu, input, output, state, or a pattern",
};

const rowsMarked = (mark) => rows.filter((row) => row.marks.includes(mark));

function overview() {
  const links = (title, some, remark) =>
    some.length > 0 && section(title, foldedLinks(some.map((row) => rowLink(row, remark(row)))));
  const top = (order) => tasks.toSorted(order).slice(0, MAX_LINKS);
  const rules = (task) => [...new Set(task.findings.map((finding) => finding.rule))].join(", ");
  const cause = (task) => `${duration(task.time)}, mostly ${CAUSES[task.bound]}`;
  const slowest = top(ORDERS.time).filter((task) => task.time);
  const tensors = rows.filter(isTensor);
  return [
    h("div.head", h("h2", program.name), h("p.faint", programFacts()), otherFunctions()),
    programNotices(),
    links("Errors", rowsMarked("error"), rules),
    links("Overflows", rowsMarked("overflow"), rangeText),
    links("Warnings", rowsMarked("warning"), rules),
    totalTime > 0 && totalsSection(),
    links("The slowest tasks", slowest, cause),
    patterns.length > 0 && section("Costly patterns", patterns.map(patternSummary)),
    program.verdicts.length > 0 && verdictsSection(),
    hasResults && links("The largest results", top(ORDERS.range), rangeText),
    links("Inputs and outputs", tensors.filter((row) => !row.access), (row) => row.operands),
    links("State", tensors.filter((row) => row.access), (row) => row.operands),
    links("On the CPU", cpuRows, (row) => row.reason),
    helpSection("Keys", "kbd", KEYS),
    helpSection("Searching", "code", SEARCHES),
  ];
}

function otherFunctions() {
  const others = program.functions.filter((name) => name !== program.function);
  return program.functions.length > 1 && h("p.faint", `The file also has ${others.join(", ")}: see --function.`);
}

const searchLink = (query, text) => h("a.more", { href: `#overview&find=${encodeURIComponent(query)}` }, text);

function patternSummary(pattern) {
  return patternNotice(pattern, searchLink(`is:${pattern.name}`, "List its tasks"));
}

function verdictsSection() {
  const firstRows = new Map(rows.toReversed().map((row) => [row.layer, row]));
  // A layer that only renames a tensor, or that is fused into another, has no row.
  const link = (layer) => (firstRows.has(layer) ? rowLink(firstRows.get(layer), "") : h("p.link.layer", layer));
  const layers = ({ layers: names }) => h("details", h("summary", counted(names.length, "layer")), names.map(link));
  const groups = Object.groupBy(program.verdicts, (each) => each.verdict);
  const count = (outcome) => [outcome, grouped(sum((groups[outcome] ?? []).map((each) => each.layers.length)))];
  const notices = (outcome) => (groups[outcome] ?? []).map((each) => verdictNotice(each, layers(each)));
  return section(
    `Core ML's verdicts on the layers, for ${program.generation}`,
    factList(Object.fromEntries(["eligible", "unknown", "refused"].map(count))),
    notices("defect"),
    notices("refused"),
    groups.unknown && h("details", h("summary", "Why some are unknown"), notices("unknown")),
  );
}

function programNotices() {
  return [
    program.notes.map((note) => notice("warning", "The page has", note)),
    program.findings.map(findingNotice),
    program.run?.warnings.map((text) => notice("warning", "run:", text)),
  ];
}

function programFacts() {
  return dotted([
    program.functions.length > 1 && `function ${program.function}`,
    `${program.generation} (${program.chips})`,
    counted(tasks.length, "task") + (program.programs > 1 ? ` in ${program.programs} programs` : ""),
    cpuRows.length && `${counted(new Set(cpuRows.map((row) => row.layer)).size, "layer")} on the CPU`,
    totalTime && `about ${duration(totalTime)}`,
    program.run && `grade ${program.run.grade}`,
  ]);
}

function totalsSection() {
  const timed = tasks.filter((task) => task.times);
  const column = (at) => timed.map((task) => task.counts[at]);
  const counts = [sum(column(0)), greatest(column(1)), sum(column(2)), sum(column(3))];
  return section(
    "Time, estimated at this chip's rates",
    timed.length < tasks.length && h("p.faint", `Not counted: ${counted(tasks.length - timed.length, "task")}.`),
    program.cost && h("p.why", `${program.cost.why[0].toUpperCase()}${program.cost.why.slice(1)}.`),
    timeBreakdown(totalTimes),
    factList({ time: duration(totalTime), ...countFacts(counts) }),
  );
}

function helpSection(title, tag, entries) {
  const line = ([name, meaning]) => h("tr", h("td", h(tag, name)), h("td.faint", meaning));
  return section(title, h("table.help", Object.entries(entries).map(line)));
}

/** `find` jumps to the first match of a search, and `goHome` opens the overview. */
function drawFrame(find, goHome) {
  byId("home").textContent = program.name;
  byId("home").addEventListener("click", goHome);
  byId("facts").textContent = programFacts();
  const filters = ["error", "overflow", "defect", "warning", "inf"].map((mark) => {
    const count = rowsMarked(mark).length;
    const text = `${mark} in ${counted(count, mark === "defect" ? "row" : "task")}`;
    return count && h(`button.chip.${mark}`, { onclick: () => find(`is:${mark}`) }, text);
  });
  const general = programNotices().flat().filter(Boolean).length;
  const severity = program.findings.some((finding) => finding.severity === "error") ? "error" : "warning";
  const notes = h(`button.chip.${severity}`, { onclick: goHome }, `${counted(general, "note")} on the program`);
  replaceContent(byId("filters"), filters, general && notes);
  const used = new Set(arcs.map((arc) => arc.route));
  replaceContent(
    byId("legend"),
    h("span", Object.entries(ROUTES).map(([route, text]) => used.has(route) && h(`span.key.route.${route}`, text))),
    h("span", causesIn(timesOfTasks).map((cause) => h(`span.key.${cause}-time`, cause))),
  );
}
