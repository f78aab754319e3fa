// The pane for the chosen row.

const MAX_LINKS = 8; // more of them are folded away

const STATE_TEXTS = {
  read: "as the previous call left it. A run for this page starts from zeros.",
  written: "as this call leaves it for the next. What is not written stays as it was.",
};

/** `query` is the search, whose fields are marked. */
function rowDetail(row, query) {
  const charts = [
    (row.tables ?? []).map((number) => tableFigure(program.tables[number])),
    [...(row.histograms ?? []), row.result?.histogram].filter(Boolean).map(histogramFigure),
  ].flat();
  return [
    detailHead(row),
    row.reason && notice("cpu", "Runs on the CPU:", row.reason),
    row.access && notice("state", "The state", STATE_TEXTS[row.access]),
    row.findings.map(findingNotice),
    row.result && resultNotices(row.result),
    row.verdicts.map((verdict) => verdictNotice(verdict)),
    row.path && section("Datapath", datapathDiagram(row.path)),
    row.reads.length + row.readBy.length > 0 && dataflowSection(row),
    charts.length > 0 && section("Values", h("div.charts", charts, row.result && resultFacts(row.result))),
    row.times && timeSection(row),
    row.blocks && fieldsSection(row, query),
  ];
}

/** Replace the pane's content, and stay at the section that was being read, for comparing task after task. */
function replaceDetail(content) {
  const pane = byId("detail");
  const sections = () => [...pane.querySelectorAll("section")];
  const title = (element) => element.firstChild.textContent;
  const top = (element) => element.getBoundingClientRect().top;
  const read = pane.scrollTop > 0 && sections().findLast((each) => top(each) < top(pane) + pane.clientHeight / 2);
  const [wanted, place] = read ? [title(read), top(read)] : [];
  replaceContent(pane, content);
  const same = sections().find((each) => title(each) === wanted);
  if (same) pane.scrollTop += top(same) - place;
}

function detailHead(row) {
  const stream = program.programs > 1 ? `the task stream of program ${row.program}` : "the task stream";
  return h(
    "div.head",
    h("h2", h("a", { href: `#${addressOf(row)}`, title: "A link to this" }, nameOf(row)), " ", row.action),
    row.layer && h("p.layer", layerOf(row)),
    h("p.faint", row.operands, row.kind === "task" && `${row.operands && " · "}at ${hex(row.offset)} in ${stream}`),
  );
}

const notice = (mark, label, ...text) => h(`div.notice.${mark}`, h("b", label), " ", text);

function findingNotice({ severity, rule, field, text, meaning }) {
  return notice(severity, `${severity}: ${rule}`, h("code", field), `: ${text}`, h("div.faint", meaning));
}

function verdictNotice({ verdict, rule, message, source }, ...more) {
  const label = verdict === "defect" ? `Known defect of Apple's software: ${rule}:` : `Core ML: ${verdict}:`;
  const basis = source && h("div.faint", dotted([verdict !== "defect" && rule, source]));
  return notice(verdict, label, message, basis, more);
}

function patternNotice({ name, message, saves, tasks: numbers }, ...more) {
  const saving = saves >= 0.05 && `without it, ${duration(saves)} less`;
  const extent = h("div.faint", dotted([counted(numbers.length, "task"), saving]));
  return notice("pattern", `${name}:`, message, extent, more);
}

function resultNotices({ overflow, overflows, sums, infinity }) {
  const span = sums && h("div", `The true sums go from ${short(sums[0], 5)} to ${short(sums[1], 5)}.`);
  if (overflow) return notice("overflow", "Overflow", overflow.replace(/^overflow /, ""), span);
  const harmless = "It does no harm here: a ReLU or a mask drops them, or an operand was infinite already.";
  if (overflows) return notice("overflow", "Overflow", `of ${counted(overflows, "sum")}. ${harmless}`, span);
  return infinity && notice("inf", "First infinity:", infinity);
}

/** A link to a row, with a remark at its right. */
function rowLink(row, remark, route = "") {
  const name = h("span.name", row.action, row.layer && h("span.layer", ` ${row.layer}`));
  return h(
    `a.link.${route}`,
    { href: `#${addressOf(row)}`, title: layerOf(row) },
    h("span.faint", labelOf(row)),
    h("span.target", name, h("span.remark", remark)),
  );
}

function foldedLinks(links) {
  const rest = links.slice(MAX_LINKS);
  return [links.slice(0, MAX_LINKS), rest.length > 0 && h("details", h("summary", `${rest.length} more`), rest)];
}

function dataflowSection(row) {
  const side = (id, title, guess, all, end) => {
    const links = (some) => foldedLinks(some.map((arc) => rowLink(arc[end], arcText(arc), arc.route)));
    const { known = [], doubtful = [] } = Object.groupBy(all, (arc) => (arc.doubt ? "doubtful" : "known"));
    const unknown = [...new Set(doubtful.map((arc) => nameOf(arc.doubt)))].join(", ");
    const why = h("p.faint", `Not understood, and may have written these bytes: ${unknown}.`);
    const guesses = unknown && h("div.doubtful", h("h4", guess), links(doubtful), why);
    return all.length > 0 && h("div", { id }, known.length > 0 && [h("h4", title), links(known)], guesses);
  };
  const titles = isTensor(row) ? ["← is written by", "← may be written by"] : ["← reads", "← may read"];
  const reads = side("reads", ...titles, row.reads, "writer");
  const readBy = side("read-by", "is read by →", "may be read by →", row.readBy, "reader");
  return section("Dataflow", h("div.pair", reads, readBy));
}

function factList(facts) {
  return h("dl", Object.entries(facts).map(([name, value]) => h("div", h("dt", name), h("dd", value))));
}

function resultFacts({ histogram, mean, overflows, dropped, clamps }) {
  const number = (value) => (mean === null ? "none" : short(value, 5));
  return factList({
    "least finite": number(histogram.min),
    "greatest finite": number(histogram.max),
    mean: number(mean),
    infinite: grouped(histogram.infinite),
    "accumulator overflows": grouped(overflows),
    "dropped products": grouped(dropped),
    "LUT clamps": grouped(clamps),
  });
}

function timeBreakdown(times) {
  const parts = causesIn(times).filter((cause) => times[cause] >= 0.005);
  return h(
    "div.breakdown",
    timeBar(times, sum(Object.values(times))),
    parts.map((cause) => h(`span.key.${cause}-time`, `${CAUSES[cause]} ${duration(times[cause])}`)),
  );
}

function countFacts([multiplyAdds, cores, kernelBytes, tileBytes]) {
  return {
    "multiply-adds": grouped(multiplyAdds),
    "NE cores": String(cores),
    "kernel DMA": bytes(kernelBytes),
    "tile DMA": bytes(tileBytes),
  };
}

function timeSection(task) {
  const facts = { time: duration(task.time), share: `${short((100 * task.time) / totalTime, 2)}%` };
  const counts = factList({ ...facts, "most of it": CAUSES[task.bound], ...countFacts(task.counts) });
  const costly = task.patterns.map((pattern) => patternNotice(pattern));
  return section("Time, estimated at this chip's rates", timeBreakdown(task.times), counts, costly);
}

// A task's path through the chip: its operands, the stages of its engine, and its result.

function datapathDiagram({ operands, engine, stages, result }) {
  const stage = ([name, does]) => h(`li.${does ? "" : "idle"}`, h("span", name), h("b", does));
  return h(
    "div.datapath",
    h("div.ports.in", operands.map(portBox)),
    h("div.engine", h("h4", engine), h("ol", stages.map(stage))),
    h("div.ports.out", portBox(result)),
  );
}

function portBox([name, memory, place, details]) {
  const isKernel = name === "coefficients";
  const route = isKernel ? "weights" : memory.toLowerCase();
  const way = memory === "DRAM" ? `${isKernel ? "kernel" : "tile"} DMA` : memory;
  return h(
    `div.port.${route}`,
    h("h4", name, h("span", way)),
    place && h("code", place),
    details.map((line) => h("div.faint", line)),
  );
}

// A task's registers. Fields at their defaults or of an idle part are folded away, unless a finding or the search
// names them.

const WIDEST_VALUE = 11; // characters; a value for each core takes the description's column too
const unfolded = new Set(); // the names of the blocks that show all their fields, from task to task

function fieldsSection(task, query) {
  const flagged = new Map(task.findings.map((finding) => [withoutCore(finding.field), finding.severity]));
  const searches = termsOf(query).map(writesFor);
  const all = h("button.chip", { onclick: () => toggleDefaults(), title: "Key: d" }, "all defaults");
  const blocks = task.blocks.map((number) => {
    const block = program.blocks[number];
    const found = (write) => searches.map((writes) => writes[write]).filter(Boolean);
    const lines = (write) => registerLines(program.writes[write], block.zeroed, flagged, found(write));
    return blockTable(block, block.writes.map(lines));
  });
  return h("section", { id: "fields" }, h("h3", "Fields", all), blocks);
}

/** Unfold every block, or fold them all again. */
function toggleDefaults() {
  const buttons = [...document.querySelectorAll(".block .fold")];
  const folded = buttons.filter((button) => button.getAttribute("aria-expanded") === "false");
  for (const button of folded.length ? folded : buttons) button.click();
}

function blockTable(block, registers) {
  const defaults = sum(registers.map(({ lines }) => lines.filter((line) => line.isDefault).length));
  const idle = registers.filter(({ write }) => write.idle).length;
  const some = idle ? "idle or at their defaults" : "at their defaults";
  const table = h("table");
  const fold = h("button.fold", `${defaults} ${block.zeroed ? "zeroed" : idle === registers.length ? "idle" : some}`);
  const draw = () => {
    fold.setAttribute("aria-expanded", unfolded.has(block.name));
    replaceContent(table, registers.map((register) => registerRows(register, unfolded.has(block.name))));
  };
  fold.addEventListener("click", () => {
    if (!unfolded.delete(block.name)) unfolded.add(block.name);
    draw();
  });
  draw();
  return h("div.block", h("h4", h("code", block.name), defaults > 0 && fold), table);
}

function registerLines(write, isZeroed, flagged, found) {
  const register = program.registers[write.register];
  const lines = register.fields.map((field, at) => {
    const isFound = !isZeroed && found.some((fields) => fields[at]);
    const mark = flagged.get(`${register.family}.${field.name}`) ?? (isFound ? "found" : "");
    const value = write.values[at];
    return { ...field, value, mark, isDefault: !mark && (isZeroed || write.idle || value === field.default) };
  });
  if (write.bar !== null) {
    lines.push({ name: "bar", value: String(write.bar), description: "The BAR that the address is relative to" });
  }
  if (write.unknown !== "0x0" || !register.fields.length) {
    const mark = flagged.get(`${register.family}.unknown_bits`) ?? (found.length ? "found" : "");
    const description = "Bits that no field claims";
    lines.push({ name: "unknown_bits", value: write.unknown, mark, description, isDefault: write.idle && !mark });
  }
  return { register, write, lines };
}

function registerRows({ register, write, lines }, isUnfolded) {
  const shown = lines.filter((line) => isUnfolded || !line.isDefault);
  const offset = register.offset !== null && `offset ${hex(register.offset)}`;
  const head = h(
    "tr.register",
    h("th", h("code", h("span.faint", hex(register.address)), " ", register.name)),
    h("td.word", h("code", write.word), " ", h("span.faint", dotted([offset, write.idle && "idle"]))),
  );
  return shown.length > 0 && h("tbody", head, shown.map(fieldRow));
}

function fieldRow(line) {
  const facts = ["bits", "default", "evidence", "values"].filter((name) => line[name]);
  const more = h("p", dotted(facts.map((name) => `${name}: ${line[name]}`)));
  return h(
    `tr.${line.isDefault ? "default" : ""}.${line.mark ?? ""}.${line.value.length > WIDEST_VALUE ? "wide" : ""}`,
    h("td", h("code", line.name)),
    h("td.value", h("code", line.value)),
    h("td.faint", facts.length ? h("details", h("summary", line.description), more) : line.description),
  );
}
