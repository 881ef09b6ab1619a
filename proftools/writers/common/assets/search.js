// The function search of the HTML report and of the SVG flame graph.

/**
 * @typedef {object} SearchEntry
 * @property {string[]} names The full name of a function, followed by its displayed forms.
 * @property {string[]} paths Its module and its source files.
 */

export class SearchIndex {
  /** @param {SearchEntry[]} entries */
  constructor(entries) {
    this.entries = entries;
    this.texts = entries.map(({ names, paths }) => [...names, ...paths].join("\n"));
    this.lowercaseTexts = this.texts.map((text) => text.toLowerCase());
  }

  /**
   * Return a mask of the entries that match `query`.
   *
   * Literal text has priority, because `[libc.so.6]` as a regular expression matches almost
   * everything. Next, an ellipsis in a copied label stands for any text. Only then is `query`
   * a regular expression, and an invalid one matches nothing.
   * @param {string} query
   */
  findMatches(query, { ignoreCase = true } = {}) {
    const texts = ignoreCase ? this.lowercaseTexts : this.texts;
    const literal = ignoreCase ? query.toLowerCase() : query;
    const literalMask = Uint8Array.from(texts, (text) => Number(text.includes(literal)));
    if (literalMask.includes(1)) return literalMask;

    const parts = literal.split(/\u2026|\.\.\./);
    if (parts.length > 1) {
      /** @param {string} text */
      const matches = (text) => text.split("\n").some((line) => containsInOrder(line, parts));
      const mask = Uint8Array.from(texts, (text) => Number(matches(text)));
      if (mask.includes(1)) return mask;
    }

    let pattern;
    try {
      pattern = new RegExp(query, ignoreCase ? "i" : "");
    } catch {
      return literalMask;
    }
    /** @param {string} text */
    const test = (text) => pattern.test(text);
    return Uint8Array.from(this.entries, ({ names, paths }) =>
      Number(names.some(test) || paths.some(test)),
    );
  }

  /**
   * Return the first of `candidates` that is named exactly `query`, or else the first of them.
   * @param {string} query
   * @param {number[]} candidates Indices of matching entries, in order of preference.
   * @returns {number | undefined}
   */
  chooseBestMatch(query, candidates) {
    const lowercase = query.toLowerCase();
    /** @param {(name: string) => boolean} test */
    const findByName = (test) => candidates.find((index) => this.entries[index].names.some(test));
    return (
      findByName((name) => name === query) ??
      findByName((name) => name.length === query.length && name.toLowerCase() === lowercase) ??
      findByName((name) => name.endsWith(`::${query}`) || name.endsWith(`.${query}`)) ??
      candidates[0]
    );
  }
}

/**
 * @param {string} text
 * @param {string[]} parts
 */
function containsInOrder(text, parts) {
  let offset = 0;
  for (const part of parts) {
    const index = text.indexOf(part, offset);
    if (index < 0) return false;
    offset = index + part.length;
  }
  return true;
}
