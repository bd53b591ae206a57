// peer.js client|server PORT: mutual TLS on loopback, with the identity of that name.

const tls = require("tls");
const [role, port] = process.argv.slice(2);
const read = (name) => require("fs").readFileSync(`${role}/${name}`);
const files = { ca: read("ca.crt"), cert: read("tls.crt"), key: read("tls.key") };

if (role === "client") {
  const stream = tls.connect(+port, "127.0.0.1", files).on("error", console.log);
  stream.resume().write("hello");
} else {
  const echo = (stream) => stream.on("error", console.log).pipe(stream);
  tls.createServer({ ...files, requestCert: true }, echo).listen(+port, "127.0.0.1");
}
