// A service that describes each request and returns its body, and echoes short WebSocket messages.
// `mirror.js http` speaks only HTTP/1.1, and `mirror.js http2` only HTTP/2.
const { createHash } = require('crypto');

const server = require(process.argv[2]).createServer((request, response) => {
  const pieces = [];
  request.on('data', piece => pieces.push(piece)).on('end', () => {
    const caller = request.headers['x-forwarded-client-cert']?.split(';')[1];
    response.statusCode = Number(request.url.slice(1)) || 200;
    response.setHeader('seen', `${request.method} ${request.url} ${request.httpVersion} ${caller}`);
    if (request.url === '/trailers') {
      response.setHeader('trailer', 'checksum');
      response.addTrailers({ checksum: 'abc' });
    }
    response.end(Buffer.concat(pieces));
  });
});

server.on('upgrade', (request, socket) => {
  const key = request.headers['sec-websocket-key'] + '258EAFA5-E914-47DA-95CA-C5AB0DC85B11';
  const accept = createHash('sha1').update(key).digest('base64');
  const frame = (start, payload) => Buffer.concat([Buffer.from([start, payload.length]), payload]);
  const head = 'HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n';
  const caller = request.headers['x-forwarded-client-cert'].split(';')[1];
  // In one write, so that a proxy reads the first message together with the head.
  const whole = Buffer.from(`${head}Sec-WebSocket-Accept: ${accept}\r\n\r\n`);
  socket.write(Buffer.concat([whole, frame(0x81, Buffer.from(caller))]));

  let unread = Buffer.alloc(0);
  socket.on('data', piece => {
    unread = Buffer.concat([unread, piece]);
    const end = 6 + (unread[1] & 0x7f);
    if (unread.length < end) return;
    const payload = unread.subarray(6, end).map((byte, index) => byte ^ unread[2 + (index % 4)]);
    const isClose = unread[0] === 0x88;
    socket[isClose ? 'end' : 'write'](frame(unread[0], payload));
    unread = unread.subarray(end);
  });
});

server.listen(0, '127.0.0.1', () => console.log(`listening 127.0.0.1:${server.address().port}`));
