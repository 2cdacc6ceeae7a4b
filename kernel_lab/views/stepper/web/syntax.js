// Tokens, for colours and for marking what changed within a line. One rough lexer serves the
// seven languages that are shown.

const words = (text) => new Set(text.split(" "));
const PYTHON = words(
  "and as assert def elif else for from if import in is lambda not or pass return while with " +
    "True False None",
);
const KEYWORDS = {
  python: PYTHON,
  graph: words("graph kernel assert return root loop loops as then with"),
  cuda: words(
    "if else for while do break continue return const constexpr extern static struct template " +
      "typename using auto void true false volatile __global__ __device__ __shared__ " +
      "__restrict__ __forceinline__ __launch_bounds__ __align__ alignas reinterpret_cast",
  ),
  wgsl: words("if else for while loop break continue return const let var fn override true false"),
};
const TYPE =
  /^(b?float\d*|u?int\d*(_t)?|bool|double|unsigned|long|short|char|half|[fiu](16|32|64)|vec\d|array|atomic)$/;
const REST =
  /(?<string>"[^"]*"|'[^']*')|(?<axis>\bi[SBTVUR]\d+(?=\{))|(?<number>\b\d[\w.]*)|(?<name>[\p{L}_%$@][\p{L}\d_$]*)|\s+|./u;
const lexer = (comment) => new RegExp(`(?<comment>${comment})|${REST.source}`, "gu");
const [HASHES, SLASHES] = [lexer("#.*"), lexer("//.*|/\\*.*?\\*/|^#.*")];

/** A line as `[text, kind]` pairs, where the kind may be empty. */
export function tokenize(text, language) {
  if (language === "prose") return [[text, "string"]];
  const pattern = language === "python" || language === "graph" ? HASHES : SLASHES;
  const tokens = [...text.matchAll(pattern)].map((match) => {
    const { comment, string, axis, number, name } = match.groups;
    if (name) return [name, kindOfName(name, text[match.index + name.length], language)];
    if (axis) return [axis, `axis-${axis[1]}`];
    return [match[0], comment ? "comment" : string ? "string" : number ? "number" : ""];
  });
  if (language === "assembly") markOpcode(tokens);
  return tokens;
}

function kindOfName(name, next, language) {
  if (KEYWORDS[language]?.has(name) || name[0] === "@") return "keyword";
  if (TYPE.test(name)) return "type";
  return next === "(" ? "call" : "";
}

function markOpcode(tokens) {
  const start = tokens.findIndex(
    ([text, kind], at) => !kind && /^[a-z]/i.test(text) && tokens[at - 1]?.[0] !== "!",
  );
  for (let at = start; at >= 0 && tokens[at]?.[0].trim(); at++) tokens[at][1] = "call";
}
