// Command bench runs Keyway and twemproxy in turn over the same redis-server shards,
// and prints medians and their ratios.
//
//	go run ./bench [speed] [calls] [latency] [scaling] [tenfold] [realistic] [memory]
//
// It needs Linux, two cores, redis-server with its tools, nutcracker, and for calls, perf.
package main

import (
	"context"
	"errors"
	"flag"
	"os"
	"path/filepath"
	"regexp"

	"keyway/bench/internal/rig"
)

// bench is one run of this program.
type bench struct {
	rig.Table
	rig    *rig.Rig
	rounds int
	scale  float64
	only   *regexp.Regexp
	keyway string
	// rivals are other builds, measured in the same rounds.
	rivals []string
	// rivalDriver, if set, is that of a second Keyway.
	rivalDriver string
	charts      string
}

func main() {
	b := &bench{Table: rig.NewTable(), only: regexp.MustCompile("")}
	flag.IntVar(&b.rounds, "rounds", 5, "how often each server is measured in each case")
	flag.Float64Var(&b.scale, "scale", 1, "multiplies the number of requests, and of keys where memory is measured")
	flag.StringVar(&b.charts, "charts", "", "draw the results of speed and latency in this `folder`")
	flag.Func("keyway", "the `program` to measure (default: built from this checkout)", func(program string) (err error) {
		b.keyway, err = filepath.Abs(program)
		return err
	})
	flag.Func("beside", "another `build` of Keyway to measure in the same rounds; may be repeated", func(program string) error {
		program, err := filepath.Abs(program)
		b.rivals = append(b.rivals, program)
		return err
	})
	flag.StringVar(&b.rivalDriver, "beside-driver", "", "measure Keyway on this `driver` too, in the same rounds")
	flag.Func("only", "run the cases of speed and latency whose names match this `regexp`", func(pattern string) (err error) {
		b.only, err = regexp.Compile(pattern)
		return err
	})
	rig.Main("bench", b.run)
}

func (b *bench) run(ctx context.Context, r *rig.Rig) (err error) {
	if b.rig = r; b.rounds < 1 || b.scale <= 0 {
		return errors.New("-rounds and -scale must be positive")
	}
	if b.keyway == "" {
		if b.keyway, err = r.Build(ctx, "keyway/cmd/proxy"); err != nil {
			return err
		}
	}
	if err := rig.Pin(ctx, os.Getpid(), rig.OtherCore); err != nil {
		return err
	}
	return b.RunParts(ctx,
		rig.Part{Name: "speed", Run: b.speed}, rig.Part{Name: "calls", Run: b.calls}, rig.Part{Name: "latency", Run: b.latency},
		rig.Part{Name: "scaling", Run: b.scaling}, rig.Part{Name: "tenfold", Run: b.tenfold},
		rig.Part{Name: "realistic", Run: b.realistic}, rig.Part{Name: "memory", Run: b.memory})
}
