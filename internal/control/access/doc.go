// Package access says who is calling an admin server, and how a caller reaches one.
//
// A [Guard] stands before the server. A [Client] calls it, and [Peers] makes the clients
// with which one proxy calls another. A caller has one of three credentials:
//
//	a bearer token  admin_token, or the token that the proxy has made, or a console link's
//	a file proof    a MAC under the made token, from a subcommand that can read its file
//	a peer proof    a signature under the key whose public half a proxy has put in etcd
//
// A proof answers the challenge in a refusal. It covers that challenge, which is new with every
// start, and the address that was called. So whoever has taken over a proxy's port learns
// nothing that another proxy would accept, nor the same one once it is back. Only TLS keeps
// proofs and tokens from those who can read the network.
package access
