// The pane for the chosen row.

const MOST_LINKS = 8; // more of them are folded away

function rowDetail(row) {
  const charts = [
    (row.tables ?? []).map((number) => tableFigure(program.tables[number])),
    [...(row.histograms ?? []), row.result?.histogram].filter(Boolean).map(histogramFigure),
  ].flat();
  return [
    detailHead(row),
    row.reason && notice("host", "Runs on the host:", row.reason),
    row.findings.map(findingNotice),
    row.result && resultNotices(row.result),
    row.path && section("Datapath", datapathDiagram(row.path)),
    row.reads.length + row.readBy.length > 0 && dataflowSection(row),
    charts.length > 0 && section("Values", h("div.charts", charts, row.result && resultFacts(row.result))),
    row.times && timeSection(row),
    row.blocks && fieldsSection(row),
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

function resultNotices({ overflow, infinity }) {
  if (overflow) return notice("overflow", "Overflow", overflow.replace(/^overflow /, ""));
  return infinity && notice("inf", "First infinity:", infinity);
}

/** A link to a row, with a remark at its right. */
function rowLink(row, remark, route = "") {
  return h(
    `a.link.${route}`,
    { href: `#${addressOf(row)}`, title: layerOf(row) },
    h("span.faint", row.kind === "task" ? String(row.task) : row.kind),
    h("span.text", row.action, row.layer && h("span.layer", ` ${row.layer}`)),
    h("span.remark", remark),
  );
}

function foldedLinks(links) {
  const rest = links.slice(MOST_LINKS);
  return [links.slice(0, MOST_LINKS), rest.length > 0 && h("details", h("summary", `${rest.length} more`), rest)];
}

function dataflowSection(row) {
  const side = (id, title, links) => h("div", { id }, h("h4", links.length > 0 && title), foldedLinks(links));
  const reads = row.reads.map((arc) => rowLink(arc.writer, arcText(arc), arc.route));
  const readBy = row.readBy.map((arc) => rowLink(arc.reader, arcText(arc), arc.route));
  return section("Dataflow", h("div.pair", side("reads", "← reads", reads), side("read-by", "is read by →", readBy)));
}

function factList(facts) {
  return h("dl", Object.entries(facts).map(([name, value]) => h("div", h("dt", name), h("dd", value))));
}

function resultFacts({ histogram, mean, overflows, dropped, clamps }) {
  const number = (value) => (mean === null ? "none" : short(value, 5));
  return factList({
    min: number(histogram.min),
    max: number(histogram.max),
    mean: number(mean),
    infinite: grouped(histogram.infinite),
    "accumulator overflows": grouped(overflows),
    "dropped products": grouped(dropped),
    "table clamps": grouped(clamps),
  });
}

function timeBreakdown(times) {
  const parts = CAUSES.filter((cause) => times[cause]);
  return h(
    "div.breakdown",
    timeBar(times, sum(Object.values(times))),
    parts.map((cause) => h(`span.key.${cause}-time`, `${cause} ${duration(times[cause])}`)),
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
  const counts = factList({ ...facts, ...countFacts(task.counts) });
  return section("Time, estimated at this chip's rates", timeBreakdown(task.times), counts);
}
