// Takes JSON apart without converting it: JSON.parse would round big integers and drop repeated keys.

const token = /"[^"\\]*(?:\\.[^"\\]*)*"|[{}[\]:,]|[^\s"{}[\]:,]+/g;

/** @param {string} text */
export function isJSON(text) {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

/** @typedef {{key: string, json: string, start: number}} Member `start` is where its value is in the whole. */

/**
 * The members of an object, or the items of an array with their positions from 1 as keys. Anything else has none.
 * @param {string} json It must be valid.
 */
export function membersOf(json) {
  /** @type {Member[]} */
  const members = [];
  let depth = 0;
  let key = "";
  let start = -1;
  const isObject = json.trimStart().startsWith("{");
  for (const { 0: text, index } of json.matchAll(token)) {
    const closes = text === "}" || text === "]";
    if (depth === 1 && start >= 0) {
      if (text === ":") key = JSON.parse(json.slice(start, index));
      else members.push({ key: isObject ? key : String(members.length + 1), json: json.slice(start, index).trimEnd(), start });
      start = -1;
    } else if (depth === 1 && !closes) {
      start = index;
    }
    if (text === "{" || text === "[") depth++;
    if (closes) depth--;
  }
  return members;
}

/**
 * Replaces the values of some members, and leaves every other character as it is.
 * @param {string} json
 * @param {(member: Member, position: number) => string} replacement
 */
export function replaceMembers(json, replacement) {
  let result = "";
  let copied = 0;
  membersOf(json).forEach((member, position) => {
    result += json.slice(copied, member.start) + replacement(member, position);
    copied = member.start + member.json.length;
  });
  return result + json.slice(copied);
}
