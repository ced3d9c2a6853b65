package backend_test

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"strconv"
	"testing"

	"keyway/backend"
	"keyway/internal/testkit"
	"keyway/internal/testkit/storetest"
)

func TestAProgramsStoreSavesOnlyOnceItIsGivenAFolder(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, test := range []struct {
		settings map[string]string
		files    int
	}{{nil, 0}, {map[string]string{"dir": "."}, 1}} {
		config := backend.DefaultConfig()
		err := errors.Join(config.Set("port", strconv.Itoa(testkit.FreePort(t))), config.Set("tune-runtime", "no"))
		for name, value := range test.settings {
			err = errors.Join(err, config.Set(name, value))
		}
		server, newErr := backend.New(config, slog.New(slog.DiscardHandler))
		if err = errors.Join(err, newErr); err != nil {
			t.Fatal(err)
		}
		ctx, stop := context.WithCancel(t.Context())
		served := make(chan error)
		go func() { served <- server.Serve(ctx) }()
		storetest.DialLoaded(t, server.Addr().String()).Expect(ok, "SET", "k", "v")
		stop()
		err = <-served
		if files, _ := os.ReadDir("."); err != nil || len(files) != test.files {
			t.Errorf("with %v: the folder has %v, and Serve returns %v", test.settings, files, err)
		}
	}
}
