package access

import (
	"crypto/ed25519"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"net"
	"net/netip"
	"strings"
)

// The headers of a refusal, and the schemes of Authorization.
const (
	challengeHeader = "Keyway-Challenge"
	tokenFileHeader = "Keyway-Token-File"

	bearerScheme = "Bearer"
	fileScheme   = "Keyway-File"
	peerScheme   = "Keyway-Peer"
)

var encoding = base64.RawURLEncoding

// statement is what a proof covers. A header holds no newline, so the parts cannot be confused.
func statement(parts ...string) []byte { return []byte(strings.Join(parts, "\n")) }

func mac(token string, parts ...string) string {
	sum := hmac.New(sha256.New, []byte(token))
	sum.Write(statement(parts...))
	return encoding.EncodeToString(sum.Sum(nil))
}

// fileProof takes the server's end of the connection, since one name may lead to several servers.
func fileProof(token, challenge string, server netip.AddrPort) string {
	return mac(token, fileScheme, challenge, server.String())
}

func publicKey(key ed25519.PrivateKey) string {
	return encoding.EncodeToString(key.Public().(ed25519.PublicKey))
}

// peerProof takes the address that the server advertises, which a NAT does not change.
func peerProof(key ed25519.PrivateKey, challenge, advertised string) string {
	return publicKey(key) + "." + encoding.EncodeToString(ed25519.Sign(key, statement(peerScheme, challenge, advertised)))
}

// signerOf returns the public key of a valid [peerProof], or nothing.
func signerOf(proof, challenge, advertised string) string {
	signer, signed, _ := strings.Cut(proof, ".")
	key, _ := encoding.DecodeString(signer) // What is cut short fails below.
	signature, _ := encoding.DecodeString(signed)
	if len(key) != ed25519.PublicKeySize || !ed25519.Verify(key, statement(peerScheme, challenge, advertised), signature) {
		return ""
	}
	return signer
}

// sameSecret compares digests, so that the time taken does not tell the length either.
func sameSecret(a, b string) bool {
	x, y := sha256.Sum256([]byte(a)), sha256.Sum256([]byte(b))
	return subtle.ConstantTimeCompare(x[:], y[:]) == 1
}

// endpoint spells an address alike at both ends of a connection.
func endpoint(address net.Addr) netip.AddrPort {
	tcp, _ := address.(*net.TCPAddr)
	return netip.AddrPortFrom(tcp.AddrPort().Addr().Unmap(), tcp.AddrPort().Port())
}
