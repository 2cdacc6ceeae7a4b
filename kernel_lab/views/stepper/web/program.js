// The record that records.py sends, unpacked into listings of linked lines.

import { equalLines, essence } from "./diff.js";

export function unpack(record) {
  const essences = record.texts.map(essence);
  const nodes = [];
  for (const parents of record.parents) nodes.push({ parents: parents.map((number) => nodes[number]) });
  const listing = (rows, language) => {
    const made = { language };
    made.lines = rows.map(([text, origin, node, name, isScaffolding], at) => ({
      listing: made,
      language,
      number: at + 1,
      text: record.texts[text],
      essence: essences[text],
      origin: record.origins[origin],
      node: node && nodes[node],
      name,
      isScaffolding,
    }));
    return made;
  };

  // A stage that is sent without lines is like the one before it.
  const stages = [];
  const listingOf = (stage, previous) => (stage.lines ? listing(stage.lines, stage.language) : previous);
  for (const stage of record.stages) {
    const previous = stages.at(-1);
    const own = listingOf(stage, previous?.listing);
    const rival = stage.rival && { listing: listingOf(stage.rival, previous?.rival.listing) };
    const counts = stage.changed && countChanges((rival ?? previous).listing, own);
    const made = { ...stage, listing: own, rival, counts, position: stages.length };
    // The `maker` is the stage that made this IR, and has its graphs and its counts.
    stages.push(Object.assign(made, { maker: stage.lines ? made : previous.maker }));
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

  const [source, rivalSource] = [record.source, record.rivalSource].map(
    (it) => it && Object.assign(listingOf(it), { title: it.title }),
  );
  return { ...record, stages, python, source, rivalSource };
}

/** The lines added, and the lines removed. */
function countChanges(before, after) {
  const kept = equalLines(before, after).length;
  return [after, before].map((listing) => listing.lines.length - kept);
}

/** Each line stands for the line of `source` that it was compiled from, if any. */
export function assemblyListing(text, sourceLines, source) {
  const made = { language: "assembly" };
  made.lines = text.split("\n").map((text, at) => {
    const { node, origin } = source.lines[sourceLines[at] - 1] ?? {};
    return { listing: made, language: made.language, number: at + 1, text, node, origin };
  });
  return made;
}
