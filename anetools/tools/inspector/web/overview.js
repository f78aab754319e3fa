// The pane for the program as a whole, the page's header, and the legend.

const KEYS = {
  "/": "search; Enter goes to the first match",
  "↑ ↓  j k": "the previous or the next row; also Page Up, Page Down, Home and End",
  "← →  h l": "follow the widest arc to the writer, or to the reader",
  Enter: "go into the details",
  f: "scroll to the fields",
  d: "show or fold the fields at their defaults",
  t: "light or dark",
  Esc: "clear the search, then back to this overview",
};
const SEARCHES = {
  "conv 3x3": "every word must be in the layer, the summary or a rule's name",
  "op_mode=conv": "a field's value, by any ending of its path",
  "is:error": "or warning, overflow, inf, host, input, output",
  "#12": "one task",
};

const tasksMarked = (mark) => tasks.filter((task) => task.marks.includes(mark));

function overview() {
  const links = (title, some, remark) =>
    some.length > 0 && section(title, foldedLinks(some.map((row) => rowLink(row, remark(row)))));
  const top = (order) => tasks.toSorted(order).slice(0, MOST_LINKS);
  const rules = (task) => [...new Set(task.findings.map((finding) => finding.rule))].join(", ");
  const tensors = rows.filter((row) => row.kind === "input" || row.kind === "output");
  return [
    h("div.head", h("h2", program.name), h("p.faint", programFacts())),
    programNotices(),
    links("Errors", tasksMarked("error"), rules),
    links("Overflows", tasksMarked("overflow"), (task) => `${grouped(task.result.histogram.infinite)} infinite`),
    links("Warnings", tasksMarked("warning"), rules),
    totalTime > 0 && totalsSection(),
    totalTime > 0 && links("The slowest tasks", top(ORDERS.time), (task) => duration(task.time)),
    hasResults && links("The largest results", top(ORDERS.range), (task) => rangeText(task.result?.histogram)),
    links("Inputs and outputs", tensors, (row) => row.operands),
    links("The host's share", hostRows, (row) => row.reason),
    helpSection("Keys", "kbd", KEYS),
    helpSection("Searching", "code", SEARCHES),
  ];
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
    `${program.generation} (${program.chips})`,
    counted(tasks.length, "task") + (program.programs > 1 ? ` in ${program.programs} programs` : ""),
    hostRows.length && `${counted(new Set(hostRows.map((row) => row.layer)).size, "layer")} on the host`,
    totalTime && `about ${duration(totalTime)}`,
    program.run && `grade ${program.run.grade}`,
  ]);
}

function totalsSection() {
  const timed = tasks.filter((task) => task.times);
  const times = Object.fromEntries(CAUSES.map((cause) => [cause, sum(timed.map((task) => task.times[cause] ?? 0))]));
  const column = (at) => timed.map((task) => task.counts[at]);
  const counts = [sum(column(0)), greatest(column(1)), sum(column(2)), sum(column(3))];
  return section(
    "Time on the engine, estimated at this chip's rates",
    timed.length < tasks.length && h("p.faint", `Not counted: ${counted(tasks.length - timed.length, "task")}.`),
    timeBreakdown(times),
    factList({ time: duration(totalTime), ...countFacts(counts) }),
  );
}

function helpSection(title, tag, entries) {
  const line = ([name, meaning]) => h("tr", h("td", h(tag, name)), h("td.faint", meaning));
  return section(title, h("table.help", Object.entries(entries).map(line)));
}

/** `find` searches, and `goHome` opens the overview. */
function drawFrame(find, goHome) {
  byId("home").textContent = program.name;
  byId("home").addEventListener("click", goHome);
  byId("facts").textContent = programFacts();
  const filters = ["error", "overflow", "warning", "inf"].map((mark) => {
    const count = tasksMarked(mark).length;
    const text = `${mark} in ${counted(count, "task")}`;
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
    h("span", CAUSES.map((cause) => h(`span.key.${cause}-time`, cause))),
  );
}
