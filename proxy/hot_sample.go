package proxy

import (
	"bytes"
	"math/rand/v2"
	"net"
	"strings"

	"keyway/hotkey"
	"keyway/internal/resp"
)

const (
	// maxSampledKeys are drawn from a command that has more.
	maxSampledKeys = 8
	maxLabelBytes  = 64
)

// sample notes the keys of a request that the sampler has picked.
func (c *client) sample(r *request, cmd call) {
	if c.pool.heat.mode() == hotkey.Off {
		return
	}
	if !cmd.spec.HasKeys() || !cmd.spec.Accepts(len(cmd.args)) || c.parser.Guest {
		c.pool.sampler.Draw(0)
		return
	}
	keys := c.keyIndexes(cmd)
	f, drawn := r.follow(), min(len(keys), maxSampledKeys)
	weight := c.pool.sampler.Draw(drawn)
	f.operands = len(keys)
	for i := range drawn {
		pick := i + rand.IntN(len(keys)-i)
		keys[i], keys[pick] = keys[pick], keys[i]
		if key := cmd.args[keys[i]]; len(key) <= hotkey.MaxKeyBytes {
			f.keys = append(f.keys, key...)
			f.samples = append(f.samples, hotkey.Sample{
				Key: f.keys[len(f.keys)-len(key):], Database: c.lane.database, Client: c.sampleLabel(), Write: mayWrite(cmd.spec),
				Weight: weight * float64(len(keys)) / float64(drawn), Bytes: len(cmd.encoded),
			})
		}
	}
}

// sampleLabel names the client's host, and the client if it has named itself.
func (c *client) sampleLabel() string {
	if c.label == "" || c.labelledAs != c.name {
		c.label, c.labelledAs = "local", c.name
		if address, ok := c.conn.RemoteAddr().(*net.TCPAddr); ok {
			c.label = address.IP.String()
		}
		if c.name != "" {
			c.label = c.name[:min(len(c.name), maxLabelBytes)] + "@" + c.label
		}
	}
	return c.label
}

func tellsLength(name string) bool {
	return name == "hlen" || name == "llen" || name == "xlen" || name == "scard" || name == "zcard" || strings.HasSuffix(name, "push")
}

// noteBig tells of a large request or reply that was not sampled, if its key is
// short enough to be in the excerpt.
func (r *request) noteBig(sizeBytes int) {
	c := r.client
	if !r.spec.SingleKey() || c.parser.Guest || c.pool.heat.mode() == hotkey.Off || !c.pool.sampler.WantsNote(sizeBytes) {
		return
	}
	lines := bytes.SplitN(r.excerpt[:r.excerptSize], []byte("\r\n"), 5) // count, length, name, length, key
	if len(lines) < 5 {
		return
	}
	if length, _ := resp.ParseInt(lines[3][1:]); length <= int64(len(lines[4])) {
		key := lines[4][:length]
		c.pool.home(key).sampler.Add(hotkey.Sample{Key: key, Database: c.lane.database, Bytes: sizeBytes, Whole: true})
	}
}
