package rig

import (
	"bufio"
	"bytes"
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"keyway/internal/redis/resp"
)

// Load is one run of redis-benchmark.
type Load struct {
	Clients, Pipeline, Requests int
	// Keys is the range of the numbers that stand for __rand_int__.
	Keys int
	// Args choose a built-in test, as in -t get, or spell a command.
	Args []string
}

// Sample is what one load measured.
type Sample struct {
	RequestsPerSecond float64
	// CPUMicroseconds and WakeUps are the server's, for each request.
	CPUMicroseconds, WakeUps         float64
	P50Milliseconds, P99Milliseconds float64
	Memory
}

// Measure runs a load against the server. Any error reply fails it.
func (s *Server) Measure(ctx context.Context, load Load) (sample Sample, err error) {
	args := []string{
		"-p", s.Port, "--csv", "-c", strconv.Itoa(load.Clients), "-P", strconv.Itoa(load.Pipeline),
		"-n", strconv.Itoa(load.Requests), "-r", strconv.Itoa(load.Keys),
	}
	cmd := Pinned(ctx, OtherCore, "redis-benchmark", append(args, load.Args...)...)
	var complaints bytes.Buffer
	cmd.Stderr = &complaints
	var output []byte
	sample, err = s.account(load.Requests, func() (err error) {
		if output, err = cmd.Output(); err != nil {
			return fmt.Errorf("redis-benchmark: %w\n%s", err, &complaints)
		}
		return nil
	})
	if err != nil {
		return sample, err
	}
	return sample, sample.read(output)
}

// account returns what the requests of work cost the server.
func (s *Server) account(requests int, work func() error) (sample Sample, err error) {
	usedBefore, err := s.CPUTime()
	wokenBefore, wakeErr := s.WakeUps()
	if err := errors.Join(err, wakeErr, work()); err != nil {
		return sample, err
	}
	used, err := s.CPUTime()
	woken, wakeErr := s.WakeUps()
	memory, memoryErr := s.Memory()
	return Sample{
		CPUMicroseconds: float64(used-usedBefore) / 1000 / float64(requests),
		WakeUps:         float64(woken-wokenBefore) / float64(requests),
		Memory:          memory,
	}, errors.Join(err, wakeErr, memoryErr)
}

// MedianSample has the median of each figure, and the last sample's memory.
func MedianSample(samples []Sample) Sample {
	return Sample{
		RequestsPerSecond: Median(samples, func(s Sample) float64 { return s.RequestsPerSecond }),
		CPUMicroseconds:   Median(samples, func(s Sample) float64 { return s.CPUMicroseconds }),
		WakeUps:           Median(samples, func(s Sample) float64 { return s.WakeUps }),
		P50Milliseconds:   Median(samples, func(s Sample) float64 { return s.P50Milliseconds }),
		P99Milliseconds:   Median(samples, func(s Sample) float64 { return s.P99Milliseconds }),
		Memory:            samples[len(samples)-1].Memory,
	}
}

func (s *Sample) read(output []byte) error {
	rows, err := csv.NewReader(bytes.NewReader(output)).ReadAll()
	if err != nil || len(rows) < 2 {
		return fmt.Errorf("redis-benchmark printed %q", output)
	}
	fields := map[string]*float64{"rps": &s.RequestsPerSecond, "p50_latency_ms": &s.P50Milliseconds, "p99_latency_ms": &s.P99Milliseconds}
	for i, title := range rows[0] {
		if field := fields[title]; field != nil && err == nil {
			*field, err = strconv.ParseFloat(rows[len(rows)-1][i], 64)
		}
	}
	return err
}

// Fill sets the first count keys to values of valueBytes, through redis-cli --pipe.
func (s *Server) Fill(ctx context.Context, count, valueBytes int) error {
	cmd := Pinned(ctx, OtherCore, "redis-cli", "-p", s.Port, "--pipe")
	commands, feed := io.Pipe()
	defer commands.Close()
	cmd.Stdin = commands
	go func() {
		buffered, value := bufio.NewWriter(feed), strings.Repeat("v", valueBytes)
		for number := range count {
			_, _ = buffered.Write(resp.AppendCommand(buffered.AvailableBuffer(), "SET", Key(number), value)) // Flush tells.
		}
		feed.CloseWithError(buffered.Flush())
	}()
	output, err := cmd.CombinedOutput()
	if !bytes.Contains(output, fmt.Appendf(nil, "errors: 0, replies: %d", count)) {
		return errors.Join(fmt.Errorf("redis-cli --pipe printed %q", output), err)
	}
	return err
}
