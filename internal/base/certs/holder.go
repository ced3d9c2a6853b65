package certs

import (
	"crypto/tls"
	"errors"
	"sync/atomic"
)

// Holder has the settings in force for one side, and is safe for concurrent use. The zero
// value has none. Reading files is a step apart, so that a reload can check all of them
// before it replaces any.
type Holder struct{ current atomic.Pointer[tls.Config] }

// Replace applies config to the handshakes that begin from now on. Connections stay.
func (h *Holder) Replace(config *tls.Config) { h.current.Store(config) }

// Current returns the settings to dial with now, or nil if there are none.
func (h *Holder) Current() *tls.Config { return h.current.Load() }

// ForListener returns settings that follow every replacement.
func (h *Holder) ForListener() *tls.Config {
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		if config := h.Current(); config != nil {
			return config, nil
		}
		return nil, errors.New("no certificate is loaded")
	}}
}
