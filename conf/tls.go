package conf

import (
	"crypto/tls"

	"keyway/internal/base/certs"
)

// TLS is one side's certificates.
type TLS struct {
	// Config has what the files held when they were read.
	Config                    *tls.Config
	CertFile, KeyFile, CAFile string
}

func (t *TLS) fileFields() fields {
	return fields{"cert_file": nonEmptyText(&t.CertFile), "key_file": nonEmptyText(&t.KeyFile), "ca_file": nonEmptyText(&t.CAFile)}
}

func (t *TLS) files() certs.Files { return certs.Files{Cert: t.CertFile, Key: t.KeyFile, CA: t.CAFile} }

func clientAuth(target *certs.ClientAuth) decoder {
	return oneOf(target, map[string]certs.ClientAuth{"required": certs.RequiredClientAuth, "optional": certs.OptionalClientAuth})
}

func listenerTLS(target **TLS) decoder {
	return func(s setting) (err error) {
		t, auth := new(TLS), certs.RequiredClientAuth
		all := t.fileFields()
		all["client_certificates"] = clientAuth(&auth)
		if err := all.decode(s); err != nil {
			return err
		}
		if t.CAFile == "" && !s.holds("client_certificates") {
			auth = certs.NoClientAuth
		}
		if t.Config, err = t.files().Server(auth); err != nil {
			return s.errorf("%w", err)
		}
		*target = t
		return nil
	}
}

func dialerTLS(target **TLS) decoder {
	return func(s setting) (err error) {
		t, serverName := new(TLS), ""
		all := t.fileFields()
		all["server_name"] = nonEmptyText(&serverName)
		if err := all.decode(s); err != nil {
			return err
		}
		if t.Config, err = t.files().Client(serverName); err != nil {
			return s.errorf("%w", err)
		}
		*target = t
		return nil
	}
}

// AdminTLS is one set of files, with which a proxy both serves its admin address and calls its peers'.
type AdminTLS struct{ Server, Client *tls.Config }

// adminTLS asks for no client's certificate unless told to: ca_file is needed for the peers
// alone, and browsers and health checks seldom have one.
func adminTLS(target **AdminTLS) decoder {
	return func(s setting) (err error) {
		t, auth, serverName := new(TLS), certs.NoClientAuth, ""
		all := t.fileFields()
		all["client_certificates"], all["server_name"] = clientAuth(&auth), nonEmptyText(&serverName)
		if err := all.decode(s); err != nil {
			return err
		}
		both := new(AdminTLS)
		if both.Server, err = t.files().Server(auth); err == nil {
			both.Client, err = t.files().Client(serverName)
		}
		if err != nil {
			return s.errorf("%w", err)
		}
		*target = both
		return nil
	}
}
