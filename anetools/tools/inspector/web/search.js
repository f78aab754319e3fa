// Which rows a search finds. Every word must match: as text, as is:error and the like, or as field=value.

function search(query) {
  const tests = query.toLowerCase().split(/\s+/).filter(Boolean).map(testFor);
  return rows.filter((row) => tests.every((test) => test(row)));
}

function testFor(word) {
  const hasText = (row) => textOf(row).includes(word);
  const [, mark] = word.match(/^is:(.+)/) ?? [];
  if (mark) return (row) => row.kind === mark || row.marks.includes(mark);
  const [, number] = word.match(/^#(\d+)$/) ?? [];
  if (number) return (row) => row.task === Number(number);
  const [, name, value] = word.match(/^([\w.]+)=(.+)/) ?? [];
  if (!name) return hasText;
  const blocks = blocksWith(name, value);
  return (row) => row.blocks?.some((block) => blocks[block]) || hasText(row);
}

function textOf(row) {
  row.text ??= [row.task ?? row.kind, row.layer, row.module, row.action, row.operands, row.marks]
    .concat(row.findings.map((finding) => finding.rule))
    .join(" ")
    .toLowerCase();
  return row.text;
}

/** For each block, whether a field whose path ends in `name` has this value. */
function blocksWith(name, value) {
  const isNamed = (register, field) => `.${register.family}.${field.name}`.endsWith(`.${name}`);
  const isValue = (text) => text.toLowerCase() === value || Number(text) === Number(value);
  const named = program.registers.map((register) => register.fields.map((field) => isNamed(register, field)));
  const writes = program.writes.map((write) =>
    write.values.some((values, at) => named[write.register][at] && values.split(" ").some(isValue)),
  );
  return program.blocks.map((block) => !block.zeroed && block.writes.some((write) => writes[write]));
}
