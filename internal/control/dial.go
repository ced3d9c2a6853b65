package control

import (
	"context"

	"keyway/conf"
	"keyway/internal/login"
	"keyway/internal/resp"
)

// connect returns a connection that has logged in and has a name, and no deadline.
func (p *Pool) connect(ctx context.Context, address conf.Address, name string) (*resp.Client, error) {
	ctx, cancel := context.WithTimeout(ctx, shardTimeout)
	defer cancel()
	client, err := login.ToShards(p.settings()).Dial(ctx, address)
	if err != nil {
		return nil, err
	}
	err = within(ctx, client, func() error {
		_, err := client.Do("CLIENT", "SETNAME", name)
		return err
	})
	if err != nil {
		client.Close()
		return nil, err
	}
	return client, nil
}

// offerPassword lets a server that was set up only as a primary follow another. If it
// refuses, its link stays down, which status shows.
func (p *Pool) offerPassword(client *resp.Client) {
	own := login.ToShards(p.settings())
	if own.Password == "" {
		return
	}
	settings, _ := client.Do("CONFIG", "GET", "masterauth")
	if password, found := settings.Field("masterauth"); !found || password.String() != "" {
		return
	}
	offer := []string{"CONFIG", "SET", "masterauth", own.Password}
	if own.User != "" {
		offer = append(offer, "masteruser", own.User)
	}
	_, _ = client.Do(offer...)
}
