// Preloaded into third-party servers that would listen on every interface.
const { Server } = require("node:net");
const listen = Server.prototype.listen;
Server.prototype.listen = function (port, ...rest) {
  if (typeof port === "object" || typeof rest[0] === "string") return listen.call(this, port, ...rest);
  // With a host, listen resolves it first and binds later; some servers read address() at once.
  if (typeof rest.at(-1) === "function") this.once("listening", rest.at(-1));
  this._listen2("127.0.0.1", Number(port), 4);
  return this;
};
