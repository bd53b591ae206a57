// Prints each message of a WebSocket, answers the first two, and prints how it closed.
const socket = new WebSocket(`ws://${process.argv[2]}/`);
const replies = ['one', 'two'];
socket.onmessage = ({ data }) => {
  console.log(data);
  if (replies.length) socket.send(replies.shift());
  else socket.close(1000);
};
socket.onclose = ({ code, wasClean }) => console.log(code, wasClean);
