package testkit

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// Certificate serves both ends of a connection on 127.0.0.1.
type Certificate struct {
	CertFile, KeyFile string
	// Client shows it, even to a server that asks for another authority's, and trusts
	// its authority.
	Client *tls.Config
	Pair   tls.Certificate
}

// NewCertificate makes one that is its own authority, and that no other trusts.
func NewCertificate(t testing.TB) Certificate {
	t.Helper()
	return newCertificate(t, nil, time.Now().Add(time.Hour))
}

// Issue makes a certificate for which c vouches. It is valid for the day before expiry.
func (c Certificate) Issue(t testing.TB, expiry time.Time) Certificate {
	t.Helper()
	return newCertificate(t, &c.Pair, expiry)
}

func newCertificate(t testing.TB, authority *tls.Certificate, expiry time.Time) Certificate {
	t.Helper()
	must := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	public, private, err := ed25519.GenerateKey(rand.Reader)
	must(err)
	template := &x509.Certificate{
		NotBefore: expiry.Add(-24 * time.Hour), NotAfter: expiry, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		IsCA: authority == nil, BasicConstraintsValid: true,
	}
	template.Subject.Organization = []string{rand.Text()}
	signer := authority
	if signer == nil {
		signer = &tls.Certificate{Leaf: template, PrivateKey: private}
	}
	signed, err := x509.CreateCertificate(rand.Reader, template, signer.Leaf, public, signer.PrivateKey)
	must(err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	must(err)

	dir := t.TempDir()
	c := Certificate{CertFile: filepath.Join(dir, "cert.pem"), KeyFile: filepath.Join(dir, "key.pem")}
	must(os.WriteFile(c.CertFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed}), 0o600))
	must(os.WriteFile(c.KeyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600))
	c.Pair, err = tls.LoadX509KeyPair(c.CertFile, c.KeyFile)
	must(err)
	if authority == nil {
		authority = &c.Pair
	}
	c.Client = &tls.Config{
		RootCAs:              x509.NewCertPool(),
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &c.Pair, nil },
	}
	c.Client.RootCAs.AddCert(authority.Leaf)
	return c
}

// DialTLS is [Dial] for a TCP address that speaks TLS.
func DialTLS(t testing.TB, address string, config *tls.Config) *Conn {
	t.Helper()
	return dial(t, "tcp", address, config)
}
