// The record that records.py sends, unpacked into listings of linked lines.

import { equalLines, essence } from "./diff.js";

export function unpack(record) {
  const essences = record.texts.map(essence);
  const listing = (rows, language) => {
    const made = { language };
    made.lines = rows.map(([text, origin, node, name], at) => ({
      listing: made,
      language,
      number: at + 1,
      text: record.texts[text],
      essence: essences[text],
      origin: record.origins[origin],
      node,
      name,
    }));
    return made;
  };

  const stages = [];
  for (const stage of record.stages) {
    const previous = stages.at(-1)?.listing;
    const own = stage.lines ? listing(stage.lines, stage.language) : previous;
    const kept = previous && stage.lines ? equalLines(previous, own).length : 0;
    const counts = previous && stage.lines && [own, previous].map((it) => it.lines.length - kept);
    stages.push({ ...stage, listing: own, counts, position: stages.length });
  }

  const python = { language: "python" };
  python.lines = record.python.map(({ label, text, origin, prose }, at) => ({
    listing: python,
    language: prose ? "prose" : "python",
    number: at + 1,
    label,
    text,
    origin: record.origins[origin],
  }));

  const source = record.source && listing(record.source.lines, record.source.language);
  return { ...record, stages, python, source };
}

export function plainListing(text, language) {
  const made = { language };
  const line = (text, at) => ({ listing: made, language, number: at + 1, text });
  made.lines = text.trimEnd().split("\n").map(line);
  return made;
}
