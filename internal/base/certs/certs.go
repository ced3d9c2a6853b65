// Package certs turns certificate files into TLS settings, and lets those be replaced
// while connections use them.
package certs

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"time"

	"keyway/internal/base/smallfile"
)

// ClientAuth says whether a server asks its clients for certificates.
type ClientAuth uint8

// The choices. An optional certificate must be valid if it is shown.
const (
	NoClientAuth ClientAuth = iota
	RequiredClientAuth
	OptionalClientAuth
)

// Files names PEM files.
type Files struct {
	// Cert is this side's certificate, followed by any intermediate ones, and Key its
	// key. A client may have neither.
	Cert, Key string
	// CA holds the authorities that vouch for the other side. A client without it
	// trusts the system's.
	CA string
}

// Server reads the files into a server's settings.
func (f Files) Server(auth ClientAuth) (*tls.Config, error) {
	switch {
	case f.Cert == "" && f.Key == "":
		return nil, errors.New("a TLS server needs a certificate file and a key file")
	case auth != NoClientAuth && f.CA == "":
		return nil, errors.New("checking clients' certificates needs a CA file")
	}
	own, authorities, err := f.read()
	if err != nil {
		return nil, err
	}
	policies := [...]tls.ClientAuthType{
		NoClientAuth:       tls.NoClientCert,
		RequiredClientAuth: tls.RequireAndVerifyClientCert,
		OptionalClientAuth: tls.VerifyClientCertIfGiven,
	}
	// Without resumption, every new connection is judged by the certificates in force.
	return &tls.Config{Certificates: own, ClientCAs: authorities, ClientAuth: policies[auth], SessionTicketsDisabled: true}, nil
}

// Client reads the files into a client's settings. The server's certificate must have
// serverName, or if that is empty the host that is dialled.
func (f Files) Client(serverName string) (*tls.Config, error) {
	own, authorities, err := f.read()
	if err != nil {
		return nil, err
	}
	return &tls.Config{Certificates: own, RootCAs: authorities, ServerName: serverName}, nil
}

// ClientOfAnyName is [Files.Client] for a client that takes any server for which the CA
// vouches, as Redis does on its own links.
func (f Files) ClientOfAnyName() (*tls.Config, error) {
	if f.CA == "" {
		return nil, errors.New("checking servers' certificates needs a CA file")
	}
	config, err := f.Client("")
	if err != nil {
		return nil, err
	}
	// crypto/tls checks the name and the chain together, or neither.
	config.InsecureSkipVerify = true
	config.VerifyConnection = func(state tls.ConnectionState) error {
		options := x509.VerifyOptions{Roots: config.RootCAs, Intermediates: x509.NewCertPool()}
		for _, intermediate := range state.PeerCertificates[1:] {
			options.Intermediates.AddCert(intermediate)
		}
		_, err := state.PeerCertificates[0].Verify(options)
		return err
	}
	return config, nil
}

func (f Files) read() (own []tls.Certificate, authorities *x509.CertPool, err error) {
	if f.Cert != "" || f.Key != "" {
		pair, err := f.readPair()
		if err != nil {
			return nil, nil, err
		}
		own = append(own, pair)
	}
	if f.CA == "" {
		return own, nil, nil
	}
	content, err := smallfile.Read(f.CA, smallfile.SettingsMB)
	if err != nil {
		return nil, nil, fmt.Errorf("the CA file: %w", err)
	}
	if authorities = x509.NewCertPool(); !authorities.AppendCertsFromPEM(content) {
		return nil, nil, fmt.Errorf("the CA file %s holds no PEM certificate", f.CA)
	}
	return own, authorities, nil
}

// LoadPair is [tls.LoadX509KeyPair] with a bound on the files' sizes.
func LoadPair(certFile, keyFile string) (tls.Certificate, error) {
	cert, err := smallfile.Read(certFile, smallfile.SettingsMB)
	if err != nil {
		return tls.Certificate{}, err
	}
	key, err := smallfile.Read(keyFile, smallfile.SettingsMB)
	if err != nil {
		return tls.Certificate{}, err
	}
	return tls.X509KeyPair(cert, key)
}

func (f Files) readPair() (tls.Certificate, error) {
	if f.Cert == "" || f.Key == "" {
		return tls.Certificate{}, errors.New("a certificate file and a key file must be given together")
	}
	pair, err := LoadPair(f.Cert, f.Key)
	switch now := time.Now(); {
	case err != nil:
		err = fmt.Errorf("the certificate %s with the key %s: %w", f.Cert, f.Key, err)
	case now.After(pair.Leaf.NotAfter):
		err = fmt.Errorf("the certificate %s expired at %s", f.Cert, pair.Leaf.NotAfter.Format(time.RFC3339))
	case now.Before(pair.Leaf.NotBefore):
		err = fmt.Errorf("the certificate %s is not valid before %s", f.Cert, pair.Leaf.NotBefore.Format(time.RFC3339))
	}
	return pair, err
}
