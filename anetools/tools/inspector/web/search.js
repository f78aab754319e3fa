// Which rows a search finds. Every term must match: as text, as is:error and the like, as a register or as field=value.

function search(query) {
  const tests = termsOf(query).map(testFor);
  return rows.filter((row) => tests.every((test) => test(row)));
}

/** The words of a query. A number stays with the word before it, as in `task 12` and `layer 3`. */
function termsOf(query) {
  const joined = query.toLowerCase().replace(/\s*=\s*/g, "=").replace(/\btasks?(?:\s*#?|=|\[)(\d+)\b\]?\.?/g, "#$1 ");
  return joined.match(/[a-z_]+\s+\d+(?!\S)|\S+/g) ?? [];
}

function testFor(term) {
  const [, mark] = term.match(/^is:(.+)/) ?? [];
  if (mark === "host") return testFor("is:cpu");
  if (mark) return (row) => tagsOf(row).includes(mark);
  const [, task] = term.match(/^#(\d+)$/) ?? [];
  if (task) return (row) => row.task === Number(task);
  const [, word, number] = term.match(/^(?:([a-z_]+)\s+)?(\d+)$/) ?? [];
  if (number) return numberTest(word, number);
  const writes = writesFor(term);
  const blocks = program.blocks.map((block) => !block.zeroed && block.writes.some((write) => writes[write]));
  return (row) => textOf(row).includes(term) || row.blocks?.some((block) => blocks[block]);
}

/** `layer 3` finds layers.3.fc and layer3, but neither layers.30 nor a shape. `conv 64` is two terms. */
function numberTest(word, number) {
  const whole = new RegExp(`(?<!\\d|\\+0x[\\da-f]*)${number}(?!\\d)`);
  if (!word) return (row) => whole.test(textOf(row));
  const inName = (pattern) => (row) => pattern.test(layerOf(row).toLowerCase());
  const stem = word.replace(/s$/, "");
  const phrase = inName(new RegExp(`${stem}s?[\\W_]*${number}(?!\\d)`));
  if (rows.some(phrase)) return phrase;
  if (stem === "layer") return rows.some(inName(/layers?[\W_]*\d/)) ? phrase : inName(whole);
  const hasWord = testFor(word);
  return (row) => hasWord(row) && whole.test(textOf(row));
}

function tagsOf({ kind, marks, verdicts, patterns: costly }) {
  return [kind, ...marks, ...verdicts.map((each) => each.verdict), ...costly.map((each) => each.name)];
}

function textOf(row) {
  row.text ??= [row.task ?? row.kind, row.layer, row.module, row.action, row.operands, row.marks]
    .concat([...row.findings, ...row.verdicts].map((each) => each.rule), row.patterns.map((each) => each.name))
    .join(" ")
    .toLowerCase();
  return row.text;
}

/**
 * For each write, the fields that a term finds in it, or false. A term is an address, a word or any ending of a path,
 * perhaps with a value. An idle part of the chip has no say, whatever its registers hold.
 */
function writesFor(term) {
  const [, name, value] = term.match(/^([\w.]+)(?:=(.*))?$/) ?? [];
  const isPlainWord = !/[_.=]|^0x/.test(term) && rows.some((row) => textOf(row).includes(term));
  if (!name || isPlainWord) return [];
  const isValue = (text) => !value || text.toLowerCase() === value || Number(text) === Number(value);
  const hasValue = (texts) => texts.split(" ").some(isValue);
  const isNamed = (path) => `.${path}`.endsWith(`.${withoutCore(name)}`);
  const named = program.registers.map(({ family, addresses, fields }) => ({
    whole: isNamed(family) || (!value && family.startsWith(`${name}.`)) || addresses.some((at) => isHex(name, at)),
    fields: fields.map((field) => isNamed(`${family}.${field.name}`)),
  }));
  return program.writes.map((write) => {
    if (write.idle) return false;
    const { whole, fields } = named[write.register];
    const found = fields.map((isField, at) => isField && hasValue(write.values[at]));
    if (found.includes(true)) return found;
    return ((whole && hasValue(write.word)) || write.word.split(" ").includes(term)) && fields.map(() => true);
  });
}

const isHex = (text, number) => text.startsWith("0x") && Number(text) === number;
const withoutCore = (path) => path.replace(/(coeff_\w+)_\d+/, "$1");
