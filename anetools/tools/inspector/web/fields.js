// A task's registers. Fields at their defaults are folded away, unless a finding names them.

const unfolded = new Set(); // the names of the blocks that show all their fields, from task to task

function fieldsSection(task) {
  const flagged = new Map(task.findings.map((finding) => [finding.field.replace(/(coeff_\w+)_\d+/, "$1"), finding.severity]));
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
    replaceContent(table, registers.map((register) => registerRows(register, unfolded.has(block.name))));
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
    lines.push({ name: "bar", value: String(write.bar), description: "The BAR that the address is relative to." });
  }
  if (write.unknown !== "0x0" || !register.fields.length) {
    const severity = flagged.get(`${register.family}.unknown_bits`);
    lines.push({ name: "unknown_bits", value: write.unknown, severity, description: "Set bits that no known field claims." });
  }
  return { register, word: write.word, lines };
}

function registerRows({ register, word, lines }, isUnfolded) {
  const shown = lines.filter((line) => isUnfolded || !line.isDefault);
  const offset = register.offset === null ? "" : `, at ${hex(register.offset)} in a descriptor without a dependency word`;
  const head = h(
    "th",
    { rowspan: shown.length, scope: "rowgroup", title: `word ${word}${offset}` },
    h("code", register.name),
    h("code.faint.place", hex(register.address)),
  );
  return shown.length > 0 && h("tbody", shown.map((line, at) => fieldRow(line, at === 0 && head)));
}

function fieldRow(line, head) {
  const facts = [`bits ${line.bits}`, line.kind, `default ${line.default}`, `role ${line.role}`, `evidence ${line.evidence}`];
  return h(
    `tr.${line.isDefault ? "default" : ""}.${line.severity ?? ""}`,
    { title: line.bits ? [facts.join(" · "), line.values].filter(Boolean).join("\n") : "" },
    head,
    h("td", h("code", line.name)),
    h("td.value", h("code", line.value)),
    h("td.faint", line.description),
  );
}
