package certs_test

import (
	"crypto/tls"
	"errors"
	"net"
	"strings"
	"testing"
	"time"

	"keyway/internal/base/certs"
	"keyway/internal/base/tlsconn"
	"keyway/internal/testkit"
)

func filesOf(own, authority testkit.Certificate) certs.Files {
	return certs.Files{Cert: own.CertFile, Key: own.KeyFile, CA: authority.CertFile}
}

func must(config *tls.Config, err error) *tls.Config {
	if err != nil {
		panic(err)
	}
	return config
}

// shakeHands returns what either side has to complain of.
func shakeHands(t *testing.T, ofServer, ofClient *tls.Config) error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	served := make(chan error, 1)
	go func() {
		plain, err := listener.Accept()
		if err == nil {
			defer plain.Close()
			_, err = tlsconn.Accept(t.Context(), plain, ofServer)
		}
		served <- err
	}()
	client, err := tlsconn.Dial(t.Context(), "tcp", listener.Addr().String(), ofClient)
	if err == nil {
		defer client.Close()
	}
	return errors.Join(err, <-served)
}

func expectError(t *testing.T, name string, err error, fragment string) {
	t.Helper()
	if (err == nil) != (fragment == "") || err != nil && !strings.Contains(err.Error(), fragment) {
		t.Errorf("%s: got %v, want %q", name, err, fragment)
	}
}

func TestBadFilesAreNamed(t *testing.T) {
	good, other := testkit.NewCertificate(t), testkit.NewCertificate(t)
	expired, early := good.Issue(t, time.Now().Add(-time.Hour)), good.Issue(t, time.Now().Add(48*time.Hour))
	for fragment, files := range map[string]certs.Files{
		"needs a certificate file":         {CA: good.CertFile},
		"needs a CA file":                  {Cert: good.CertFile, Key: good.KeyFile},
		"must be given together":           {Cert: good.CertFile, CA: good.CertFile},
		"open /no/key":                     {Cert: good.CertFile, Key: "/no/key", CA: good.CertFile},
		"the CA file: open /no/ca":         {Cert: good.CertFile, Key: good.KeyFile, CA: "/no/ca"},
		good.KeyFile + " holds no PEM":     {Cert: good.CertFile, Key: good.KeyFile, CA: good.KeyFile},
		"does not match":                   {Cert: good.CertFile, Key: other.KeyFile, CA: good.CertFile},
		expired.CertFile + " expired at":   filesOf(expired, good),
		early.CertFile + " is not valid b": filesOf(early, good),
	} {
		_, err := files.Server(certs.RequiredClientAuth)
		expectError(t, "server", err, fragment)
	}
	_, err := certs.Files{}.ClientOfAnyName()
	expectError(t, "client", err, "needs a CA file")
}

func TestAServerJudgesItsClients(t *testing.T) {
	authority, stranger := testkit.NewCertificate(t), testkit.NewCertificate(t)
	stranger.Client.RootCAs = authority.Client.RootCAs
	for name, c := range map[string]struct {
		client             *tls.Config
		required, optional string
	}{
		"valid":    {must(filesOf(authority.Issue(t, time.Now().Add(time.Hour)), authority).Client("")), "", ""},
		"none":     {must(certs.Files{CA: authority.CertFile}.Client("")), "didn't provide a certificate", ""},
		"stranger": {stranger.Client, "unknown authority", "unknown authority"},
		"expired":  {authority.Issue(t, time.Now().Add(-time.Hour)).Client, "expired", "expired"},
	} {
		for auth, want := range map[certs.ClientAuth]string{certs.NoClientAuth: "", certs.RequiredClientAuth: c.required, certs.OptionalClientAuth: c.optional} {
			expectError(t, name, shakeHands(t, must(filesOf(authority, authority).Server(auth)), c.client), want)
		}
	}
}

func TestAClientJudgesItsServer(t *testing.T) {
	authority := testkit.NewCertificate(t)
	files, valid := certs.Files{CA: authority.CertFile}, authority.Issue(t, time.Now().Add(time.Hour))
	showing := func(c testkit.Certificate) *tls.Config { return &tls.Config{Certificates: []tls.Certificate{c.Pair}} }
	anyName := must(files.ClientOfAnyName())
	anyName.ServerName = "another.example"
	for name, client := range map[string]*tls.Config{"by host": must(files.Client("")), "any name": anyName} {
		expectError(t, name, shakeHands(t, showing(valid), client), "")
		expectError(t, name, shakeHands(t, showing(testkit.NewCertificate(t)), client), "unknown authority")
		expectError(t, name, shakeHands(t, showing(authority.Issue(t, time.Now().Add(-time.Hour))), client), "expired")
	}
	expectError(t, "by name", shakeHands(t, showing(valid), must(files.Client("another.example"))), "another.example")
}

func TestAListenerFollowsReplacements(t *testing.T) {
	var holder certs.Holder
	listener, first, second := holder.ForListener(), testkit.NewCertificate(t), testkit.NewCertificate(t)
	expectError(t, "empty", shakeHands(t, listener, first.Client), "no certificate is loaded")
	holder.Replace(must(filesOf(first, first).Server(certs.RequiredClientAuth)))
	expectError(t, "first", shakeHands(t, listener, first.Client), "")
	holder.Replace(must(filesOf(second, second).Server(certs.RequiredClientAuth)))
	expectError(t, "second", shakeHands(t, listener, second.Client), "")
	expectError(t, "first again", shakeHands(t, listener, first.Client), "unknown authority")
}
