// The record that records.py sends, unpacked into listings of linked lines.

import { equalLines, essence } from "./diff.js";

/** A listing of these lines, each of which then knows its listing and its number. */
function numbered(language, lines) {
  const listing = { language };
  listing.lines = lines.map((line, at) => ({ listing, language, number: at + 1, ...line }));
  return listing;
}

export function unpack(record) {
  const essences = record.texts.map(essence);
  const nodes = [];
  for (const parents of record.parents) nodes.push({ parents: parents.map((number) => nodes[number]) });
  const lineOf = ([text, origin, node, name, isScaffolding]) => ({
    text: record.texts[text],
    essence: essences[text],
    origin: record.origins[origin],
    node: node && nodes[node],
    name,
    isScaffolding,
  });

  // A stage that is sent without lines is like the one before it.
  const stages = [];
  const listingOf = (stage, previous) => (stage.lines ? numbered(stage.language, stage.lines.map(lineOf)) : previous);
  for (const stage of record.stages) {
    const previous = stages.at(-1);
    const own = listingOf(stage, previous?.listing);
    const rival = stage.rival && { listing: listingOf(stage.rival, previous?.rival.listing) };
    const counts = stage.changed && countChanges((rival ?? previous).listing, own);
    const made = { ...stage, listing: own, rival, counts, position: stages.length };
    // The `maker` is the stage that made this IR, and has its graphs and its counts.
    stages.push(Object.assign(made, { maker: stage.lines ? made : previous.maker }));
  }

  const pythonLine = ({ label, text, origin, prose }) => ({
    language: prose ? "prose" : "python",
    label,
    text,
    origin: record.origins[origin],
  });
  const python = numbered("python", record.python.map(pythonLine));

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
  const lines = text.split("\n").map((text, at) => {
    const { node, origin } = source.lines[sourceLines[at] - 1] ?? {};
    return { text, node, origin };
  });
  return numbered("assembly", lines);
}
