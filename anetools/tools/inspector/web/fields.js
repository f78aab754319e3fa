// A task's registers. Fields at their defaults are folded away, unless a finding names them.

const WIDEST_VALUE = 11; // characters; a value for each core takes the description's column too
const unfolded = new Set(); // the names of the blocks that show all their fields, from task to task

function fieldsSection(task) {
  const withoutCore = (path) => path.replace(/(coeff_\w+)_\d+/, "$1");
  const flagged = new Map(task.findings.map((finding) => [withoutCore(finding.field), finding.severity]));
  const all = h("button.chip", { onclick: () => toggleDefaults(), title: "Key: d" }, "all defaults");
  const blocks = task.blocks.map((number) => blockTable(program.blocks[number], flagged));
  return h("section", { id: "fields" }, h("h3", "Fields", all), blocks);
}

/** Unfold every block, or fold them all again. */
function toggleDefaults() {
  const buttons = [...document.querySelectorAll(".block .fold")];
  const folded = buttons.filter((button) => button.getAttribute("aria-expanded") === "false");
  for (const button of folded.length ? folded : buttons) button.click();
}

function blockTable(block, flagged) {
  const registers = block.writes.map((number) => registerLines(program.writes[number], block.zeroed, flagged));
  const defaults = sum(registers.map(({ lines }) => lines.filter((line) => line.isDefault).length));
  const table = h("table");
  const fold = h("button.fold", `${defaults} ${block.zeroed ? "zeroed" : "at their defaults"}`);
  const draw = () => {
    fold.setAttribute("aria-expanded", unfolded.has(block.name));
    const columns = h("colgroup", h("col"), h("col"), h("col"), h("col"));
    replaceContent(table, columns, registers.map((register) => registerRows(register, unfolded.has(block.name))));
  };
  fold.addEventListener("click", () => {
    if (!unfolded.delete(block.name)) unfolded.add(block.name);
    draw();
  });
  draw();
  return h("div.block", h("h4", h("code", block.name), defaults > 0 && fold), table);
}

function registerLines(write, isZeroed, flagged) {
  const register = program.registers[write.register];
  const lines = register.fields.map((field, at) => {
    const severity = flagged.get(`${register.family}.${field.name}`);
    const value = write.values[at];
    return { ...field, value, severity, isDefault: !severity && (isZeroed || value === field.default) };
  });
  if (write.bar !== null) {
    lines.push({ name: "bar", value: String(write.bar), description: "The BAR that the address is relative to" });
  }
  if (write.unknown !== "0x0" || !register.fields.length) {
    const severity = flagged.get(`${register.family}.unknown_bits`);
    lines.push({ name: "unknown_bits", value: write.unknown, severity, description: "Bits that no field claims" });
  }
  return { register, word: write.word, lines };
}

function registerRows({ register, word, lines }, isUnfolded) {
  const shown = lines.filter((line) => isUnfolded || !line.isDefault);
  const offset = register.offset === null ? "" : `\noffset: ${hex(register.offset)}, without a dependency word`;
  const attributes = { rowspan: shown.length, scope: "rowgroup", title: `word: ${word}${offset}` };
  const address = h("th.faint", attributes, h("code", hex(register.address)));
  return shown.length > 0 && h("tbody", shown.map((line, at) => fieldRow(register, line, at === 0 && address)));
}

function fieldRow(register, line, address) {
  const facts = ["bits", "kind", "default", "role", "evidence", "values"].filter((name) => line[name]);
  const [value, description] = [h("code", line.value), h("div.faint", line.description)];
  const isWide = line.value.length > WIDEST_VALUE;
  return h(
    `tr.${line.isDefault ? "default" : ""}.${line.severity ?? ""}`,
    { title: facts.map((name) => `${name}: ${line[name]}`).join("\n") },
    address,
    h("td", h("code", h("span.faint", `${register.name}.`), h("wbr"), line.name)),
    isWide ? h("td.value", { colspan: 2 }, value, description) : [h("td.value", value), h("td", description)],
  );
}
