package conf

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

const defaultEtcdPrefix = "/keyway"

// Etcd says where several proxies keep their common state.
type Etcd struct {
	// Endpoints are host:port. There are none for a proxy that works alone.
	Endpoints []string
	// Prefix starts every key, and so keeps fleets that share an etcd apart.
	Prefix             string
	Username, Password string
	// TLS is set by an https:// endpoint, or by any of the files.
	TLS                       bool
	CAFile, CertFile, KeyFile string
}

// etcd takes the settings, or just a list of endpoints.
func (l *loader) etcd(s setting) error {
	e := &l.Etcd
	e.Prefix = defaultEtcdPrefix
	endpoints := list(&e.Endpoints, func(target *string) decoder { return scalar(target, e.parseEndpoint) })
	decode := fields{
		"endpoints": endpoints,
		"prefix":    nonEmptyText(&e.Prefix),
		"username":  nonEmptyText(&e.Username),
		"password":  secret(&e.Password),
		"ca_file":   nonEmptyText(&e.CAFile),
		"cert_file": nonEmptyText(&e.CertFile),
		"key_file":  nonEmptyText(&e.KeyFile),
	}.decode
	if s.node.Kind != yaml.MappingNode {
		decode = endpoints
	}
	switch err := decode(s); {
	case err != nil:
		return err
	case len(e.Endpoints) == 0:
		return s.errorf("lists no endpoint; give one as host:port, or remove the setting")
	case (e.CertFile == "") != (e.KeyFile == ""):
		return s.errorf("cert_file and key_file go together")
	case e.Password != "" && e.Username == "":
		return s.errorf("a password needs a username")
	}
	e.Prefix = strings.TrimSuffix(e.Prefix, "/")
	e.TLS = e.TLS || cmp.Or(e.CAFile, e.CertFile) != ""
	return nil
}

func (e *Etcd) parseEndpoint(text string) (string, error) {
	text, secure := strings.CutPrefix(strings.TrimPrefix(text, "http://"), "https://")
	e.TLS = e.TLS || secure
	address, err := ParseAddress(text)
	if err != nil || address.Network != TCP || address.checkDialable() != nil {
		return "", errors.New(shown(text) + " is not host:port, which may follow http:// or https://")
	}
	return address.Addr, nil
}

// checkEtcd refuses embedded shards, which only their own proxy can reach.
func (l *loader) checkEtcd() error {
	if i := slices.IndexFunc(l.pools, func(p placedPool) bool { return p.Embedded }); i >= 0 && len(l.Etcd.Endpoints) > 0 {
		return l.pools[i].place.errorf("embedded shards cannot be shared through etcd; list the pool's shards, or remove etcd")
	}
	return nil
}
