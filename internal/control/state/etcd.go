package state

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/url"
	"sync/atomic"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"keyway/conf"
	"keyway/internal/base/certs"
	"keyway/internal/base/smallfile"
)

// etcd is the connection that all pools share. Its keys are
//
//	PREFIX/POOL/record           the record, as JSON
//	PREFIX/POOL/members/ID       a proxy, for as long as it renews its lease
//	PREFIX/POOL/claimants/NAME   a proxy, for as long as the others must reckon with its claims
//	PREFIX/POOL/era              a random text, which changes only if etcd loses its data
type etcd struct {
	prefix    string
	endpoints []*endpoint
	preferred atomic.Pointer[preference]
	// hangUp also ends the logins under way.
	hangUp context.CancelFunc
}

// newEtcd returns nil if the settings name no endpoint.
func newEtcd(settings conf.Etcd) (*etcd, error) {
	if len(settings.Endpoints) == 0 {
		return nil, nil
	}
	secure, err := tlsConfig(settings)
	if err != nil {
		return nil, fmt.Errorf("etcd: %w", err)
	}
	lifetime, hangUp := context.WithCancel(context.Background())
	e := &etcd{prefix: settings.Prefix, hangUp: hangUp}
	for _, address := range settings.Endpoints {
		e.endpoints = append(e.endpoints, newEndpoint(address, clientv3.Config{
			Context: lifetime, Username: settings.Username, Password: settings.Password, TLS: secure, Logger: zap.NewNop(),
		}))
	}
	e.preferred.Store(&preference{replaced: make(chan struct{})})
	return e, nil
}

func tlsConfig(settings conf.Etcd) (*tls.Config, error) {
	if !settings.TLS {
		return nil, nil
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if settings.CAFile != "" {
		authorities, err := smallfile.Read(settings.CAFile, smallfile.SettingsMB)
		if err != nil {
			return nil, fmt.Errorf("ca_file: %w", err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(authorities) {
			return nil, fmt.Errorf("ca_file: %s holds no certificate in PEM form", settings.CAFile)
		}
	}
	if settings.CertFile != "" {
		pair, err := certs.LoadPair(settings.CertFile, settings.KeyFile)
		if err != nil {
			return nil, fmt.Errorf("cert_file and key_file: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

func (e *etcd) close() {
	if e == nil {
		return
	}
	e.hangUp()
	for _, endpoint := range e.endpoints {
		endpoint.close()
	}
}

func (e *etcd) poolPrefix(pool string) string { return e.prefix + "/" + url.PathEscape(pool) + "/" }
func (e *etcd) recordKey(pool string) string  { return e.poolPrefix(pool) + "record" }
func (e *etcd) place(pool string) string      { return "the key " + e.recordKey(pool) + " in etcd" }

func (e *etcd) memberPrefix(pool string) string { return e.poolPrefix(pool) + "members/" }

func (e *etcd) peek(ctx context.Context, pool string) (record Record, found bool, err error) {
	reply, err := ask(ctx, e, func(ctx context.Context, client *clientv3.Client) (*clientv3.GetResponse, error) {
		return client.Get(ctx, e.recordKey(pool))
	})
	if err != nil || len(reply.Kvs) == 0 {
		return record, false, err
	}
	record, err = Unpack(reply.Kvs[0].Value, e.place(pool))
	return record, true, err
}
