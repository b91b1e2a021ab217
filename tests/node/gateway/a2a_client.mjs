// Reads the card at a URL with the official client, sends a message, and streams another.
import { Message } from "@a2a-js/sdk";
import { ClientFactory } from "@a2a-js/sdk/client";

const client = await new ClientFactory().createFromUrl(process.argv[2]);
const ask = (text) => ({
  message: Message.fromJSON({ messageId: text, role: "ROLE_USER", parts: [{ text }] }),
});
const heard = [await client.sendMessage(ask("Lisbon"))];
for await (const event of client.sendMessageStream(ask("Porto"))) heard.push(event);
console.log(JSON.stringify(heard));
