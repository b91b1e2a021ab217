// An OpenID provider on loopback: node oidc_provider.mjs PORT CLIENTS_AS_JSON
// Its sign-in form takes any password. A login `GROUP-name` is in that group.
import Provider from "oidc-provider";

const [port, clients] = process.argv.slice(2);

new Provider(`http://127.0.0.1:${port}`, {
  clients: JSON.parse(clients),
  pkce: { required: () => true },
  claims: { openid: ["sub"], profile: ["groups", "nickname"] },
  conformIdTokenClaims: false,
  findAccount: (_, sub) => ({
    accountId: sub,
    claims: () => ({ sub, groups: [sub.split("-")[0]], nickname: "not for Pinfold to keep" }),
  }),
}).listen(Number(port), "127.0.0.1");
