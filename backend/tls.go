package backend

import (
	"crypto/tls"
	"fmt"

	"keyway/backend/internal/settings"
)

// tlsConfigs is what the TLS settings' files held when they were read. Each is nil
// where TLS is off.
type tlsConfigs struct{ clients, primary, migrate *tls.Config }

func readTLS(wanted *settings.TLS) (configs tlsConfigs, err error) {
	if wanted.Port != 0 {
		if configs.clients, err = wanted.Files.Server(wanted.ClientAuth); err != nil {
			return configs, fmt.Errorf("tls-port: %w", err)
		}
	}
	files := wanted.Files
	if wanted.ClientCert != "" || wanted.ClientKey != "" {
		files.Cert, files.Key = wanted.ClientCert, wanted.ClientKey
	}
	if wanted.ForReplication {
		if configs.primary, err = files.ClientOfAnyName(); err != nil {
			return configs, fmt.Errorf("tls-replication: %w", err)
		}
	}
	if wanted.ForMigrate {
		if configs.migrate, err = files.ClientOfAnyName(); err != nil {
			return configs, fmt.Errorf("tls-cluster: %w", err)
		}
	}
	return configs, nil
}

// useTLS affects new connections only.
func (s *Server) useTLS(configs tlsConfigs) {
	s.tls = configs
	s.listenerTLS.Replace(configs.clients)
}
