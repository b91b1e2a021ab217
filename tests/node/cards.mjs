// Verifies and signs agent cards with the official JavaScript SDK. Jobs come on standard input.
import { createPrivateKey, createPublicKey } from "node:crypto";
import { json } from "node:stream/consumers";
import { generateAgentCardSignature, verifyAgentCardSignature } from "@a2a-js/sdk";

console.debug = () => {}; // the SDK reports each refusal on standard output

const results = [];
for (const { card, publicKey, privateKey, alg } of await json(process.stdin)) {
  if (privateKey) {
    const header = { alg, kid: "key-1", typ: "JOSE" };
    results.push(await generateAgentCardSignature(createPrivateKey(privateKey), header)(card));
  } else {
    const verify = verifyAgentCardSignature(async () => createPublicKey(publicKey));
    results.push(await verify(card).then(() => true, () => false));
  }
}
process.stdout.write(JSON.stringify(results));
