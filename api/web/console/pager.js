import { fill, h } from "./dom.js";

/**
 * Links between the pages of a list. A page's token is in the address, so Back and reload work.
 * @param {string} route
 * @param {URLSearchParams} query
 */
export function pager(route, query) {
  const first = new URLSearchParams(query);
  first.delete("page_token");
  const older = h("a", { className: "button", hidden: true }, "Older");
  const empty = h("p", { className: "empty card", hidden: true });
  const links = h(
    "div",
    "row pager",
    query.has("page_token") && h("a", { className: "button", href: `#/${route}?${first}` }, "Newest"),
    older,
  );
  return {
    element: h("div", "", empty, links),
    /**
     * @param {string} token The next page's.
     * @param {string | false} nothing What to say in place of an empty list.
     */
    update(token, nothing) {
      older.hidden = !token;
      older.href = `#/${route}?${new URLSearchParams([...first, ["page_token", token]])}`;
      empty.hidden = !nothing;
      fill(empty, nothing);
    },
  };
}
