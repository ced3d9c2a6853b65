package main

import (
	"crypto/tls"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"keyway/internal/base/certs"
	"keyway/internal/control/access"
	"keyway/internal/control/admin"
)

// tlsFlags say how to reach a server over TLS. They have redis-cli's names.
type tlsFlags struct {
	asked      bool
	files      certs.Files
	serverName string
}

func newTLSFlags(cmd *cobra.Command) *tlsFlags {
	f := new(tlsFlags)
	cmd.Flags().BoolVar(&f.asked, "tls", false, "connect with TLS, as the next four flags imply")
	cmd.Flags().StringVar(&f.files.CA, "cacert", "", "`file` of the authorities that vouch for the server (default: the system's)")
	cmd.Flags().StringVar(&f.files.Cert, "cert", "", "`file` of a client certificate")
	cmd.Flags().StringVar(&f.files.Key, "key", "", "`file` of its key")
	cmd.Flags().StringVar(&f.serverName, "sni", "", "`name` in the server's certificate (default: its host)")
	return f
}

// newAdminTLSFlags are those for the admin server, each with a variable of its name.
func newAdminTLSFlags(cmd *cobra.Command) *tlsFlags {
	f := new(tlsFlags)
	add := func(target *string, name, usage string) {
		cmd.Flags().StringVar(target, "admin-"+name, os.Getenv("KEYWAY_ADMIN_"+strings.ToUpper(name)), usage)
	}
	add(&f.files.CA, "cacert", "`file` of the authorities that vouch for the admin server (default: the system's)")
	add(&f.files.Cert, "cert", "`file` of a client certificate for the admin server")
	add(&f.files.Key, "key", "`file` of that certificate's key")
	add(&f.serverName, "sni", "`name` in the admin server's certificate (default: its host)")
	return f
}

// applyTo turns TLS on if the client's address starts with https://, or has no scheme and a flag is given.
func (f *tlsFlags) applyTo(client *admin.Client) error {
	address, plain := strings.CutPrefix(strings.TrimSuffix(client.Address, "/"), "http://")
	if client.Address, f.asked = strings.CutPrefix(address, "https://"); plain || !f.given() {
		return nil
	}
	config, err := f.config()
	if err != nil {
		return fmt.Errorf("TLS for the admin server: %w", err)
	}
	client.TLS = access.NewTransport(config)
	return nil
}

func (f *tlsFlags) given() bool { return *f != tlsFlags{} }

// config is nil for a plain connection.
func (f *tlsFlags) config() (*tls.Config, error) {
	if !f.given() {
		return nil, nil
	}
	return f.files.Client(f.serverName)
}

// addTo puts the flags into a server's URL, for the proxy to read the files.
func (f *tlsFlags) addTo(server *url.URL) error {
	if !f.given() {
		return nil
	}
	options := server.Query()
	for name, path := range map[string]string{"cacert": f.files.CA, "cert": f.files.Cert, "key": f.files.Key} {
		if path == "" {
			continue
		}
		absolute, err := filepath.Abs(path)
		if err != nil {
			return err
		}
		options.Set(name, absolute)
	}
	if f.serverName != "" {
		options.Set("sni", f.serverName)
	}
	server.Scheme, server.RawQuery = "rediss", options.Encode()
	return nil
}
