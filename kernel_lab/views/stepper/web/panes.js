// The tabs. `draw` is a function from the stepper to elements. `part` is how the keys of the parts
// that it needs from Python begin. records.py says which tabs a program has.
//
// `draw` may set `ui.driver`, to take keys and clicks on lines before the stepper does.

import { assemblyPane, irPane, sourcePane } from "./listings.js";
import { coresPane, graphPane, sharedPane, threadsPane } from "./pictures.js";
import { runPane } from "./run.js";
import { profilesPane, trafficPane } from "./traffic.js";
import { valuesPane } from "./values.js";

export const PANES = {
  diff: { label: () => "IR", draw: irPane },
  graph: { label: () => "Graphs", draw: graphPane, part: "graph" },
  threads: { label: () => "Threads", draw: threadsPane, part: "threads" },
  shared: { label: () => "Shared memory", draw: sharedPane, part: "shared" },
  cores: { label: () => "Tensor cores", draw: coresPane, part: "cores" },
  traffic: { label: () => "Traffic", draw: trafficPane, part: "traffic" },
  values: { label: () => "Values", draw: valuesPane, part: "values" },
  profiles: { label: () => "Profiles", draw: profilesPane, part: "profiles" },
  source: { label: (program) => (program.rivalSource ? "Source" : program.source.title), draw: sourcePane },
  ptx: { label: () => "PTX", draw: assemblyPane("ptx"), part: "ptx" },
  sass: { label: () => "SASS", draw: assemblyPane("sass"), part: "sass" },
  run: { label: () => "Run", draw: runPane, part: "run" },
};
