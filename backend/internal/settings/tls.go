package settings

import (
	"math"
	"strings"

	"keyway/internal/base/certs"
)

// TLS is the settings for encrypted connections.
type TLS struct {
	Port  int64
	Files certs.Files
	// ClientCert and ClientKey, if set, are shown to other servers instead of those in Files.
	ClientCert, ClientKey string
	ClientAuth            certs.ClientAuth
	ForReplication        bool
	ForMigrate            bool
}

func (t *TLS) table() []Setting {
	clientAuths := []string{certs.NoClientAuth: "no", certs.RequiredClientAuth: "yes", certs.OptionalClientAuth: "optional"}
	return []Setting{
		{"tls-port", "", "0", AtStart, integer{&t.Port, 0, math.MaxUint16}, "TCP port for TLS, or 0 for none"},
		{"tls-cert-file", "", "", Anytime, text{&t.Files.Cert}, "the store's certificate, in PEM"},
		{"tls-key-file", "", "", Anytime, text{&t.Files.Key}, "its key"},
		{"tls-ca-cert-file", "", "", Anytime, text{&t.Files.CA}, "the authorities that vouch for clients and other servers"},
		{"tls-auth-clients", "", "yes", Anytime, choice[certs.ClientAuth]{&t.ClientAuth, clientAuths}, "whether clients need a certificate: " + strings.Join(clientAuths, ", ")},
		{"tls-client-cert-file", "", "", Anytime, text{&t.ClientCert}, "a certificate to show other servers instead"},
		{"tls-client-key-file", "", "", Anytime, text{&t.ClientKey}, "its key"},
		{"tls-replication", "", "no", Anytime, boolean{&t.ForReplication}, "use TLS towards the primary"},
		{"tls-cluster", "", "no", Anytime, boolean{&t.ForMigrate}, "use TLS for MIGRATE"},
	}
}

// IsAboutTLS reports whether setting it, even to the same value, has the certificates read again.
func (s Setting) IsAboutTLS() bool { return strings.HasPrefix(s.Name, "tls-") }
