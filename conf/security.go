package conf

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/netip"
	"os"
	"slices"
	"strings"

	"keyway/internal/redis/acl"
	"keyway/internal/redis/command"
)

// maxPasswordBytes is the longest argument that a client may send before AUTH.
const maxPasswordBytes = 16 << 10

// Security holds a pool's security settings. The zero value is the default.
type Security struct {
	// PasswordFile and ShardPasswordFile are where the pool's passwords were read, if in files.
	PasswordFile, ShardPasswordFile string
	// Users are those beside the one that the pool's password stands for.
	Users []User
	// Unprotected serves clients beyond loopback even if they need no password.
	Unprotected bool
	// TLS is for clients, and ShardTLS for shards. Each is nil for plain connections.
	TLS, ShardTLS *TLS
	// ShardUser is whom the proxy logs in to shards as, if not their default user.
	ShardUser string
	// These are to Sentinels what their namesakes are to shards.
	SentinelUser, SentinelPasswordFile string
	SentinelTLS                        *TLS

	// The guards hold for every user. A limit of zero is none.
	DenyCommands  []string
	ReadOnly      bool
	MaxValueBytes int
	MaxKeys       int
}

func (p *placedPool) securityFields() fields {
	s := &p.Security
	return fields{
		"users":          users(&s.Users),
		"tls":            listenerTLS(&s.TLS),
		"shard_tls":      dialerTLS(&s.ShardTLS),
		"deny_commands":  list(&s.DenyCommands, func(name *string) decoder { return scalar(name, parseDeniedCommand) }),
		"read_only":      boolean(&s.ReadOnly),
		"max_value_size": byteSize(&s.MaxValueBytes),
		"max_keys":       number(&s.MaxKeys, 0, maxNumber),

		"sentinel_user":          name(&s.SentinelUser),
		"sentinel_password_file": passwordFile(&p.Failover.SentinelPassword, &s.SentinelPasswordFile),
		"sentinel_tls":           dialerTLS(&s.SentinelTLS),
	}
}

// accessFields are the security settings that a variable can override.
func (p *placedPool) accessFields() fields {
	s := &p.Security
	return fields{
		"password":            writtenPassword(&p.Password, &s.PasswordFile),
		"password_file":       passwordFile(&p.Password, &s.PasswordFile),
		"shard_user":          name(&s.ShardUser),
		"shard_password":      writtenPassword(&p.ShardPassword, &s.ShardPasswordFile),
		"shard_password_file": passwordFile(&p.ShardPassword, &s.ShardPasswordFile),
		"protected_mode": func(given setting) error {
			if p.Twemproxy {
				return given.errorf("a twemproxy file has no protected mode; set redis_auth, or run `keyway adopt`")
			}
			var protected bool
			err := boolean(&protected)(given)
			s.Unprotected = !protected
			return err
		},
	}
}

// errEmptySecret is most often a template's unset variable, which must not turn a login off.
var errEmptySecret = errors.New("is empty; give a value, or to do without one, remove it altogether")

func secret(target *string) decoder {
	return scalar(target, func(text string) (string, error) {
		if text == "" {
			return "", errEmptySecret
		}
		return text, nil
	})
}

func writtenPassword(password, path *string) decoder {
	return func(s setting) error {
		*path = ""
		return secret(password)(s)
	}
}

func passwordFile(password, path *string) decoder {
	return scalar(password, func(text string) (string, error) {
		if *path = text; text == "" {
			return "", errEmptySecret
		}
		read, err := readPassword(text)
		if failure, ok := errors.AsType[*fs.PathError](err); ok { // The path may be a misplaced password.
			err = fmt.Errorf("the file cannot be read: %w", failure.Err)
		}
		return read, err
	})
}

func readPassword(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, maxPasswordBytes+1))
	password := strings.TrimRight(string(content), "\r\n")
	if err == nil && (password == "" || len(content) > maxPasswordBytes || strings.Contains(password, "\n")) {
		err = fmt.Errorf("the file must hold one line with the password, of at most %d KB", maxPasswordBytes>>10)
	}
	return password, err
}

func parseDeniedCommand(name string) (string, error) {
	if _, ok := command.ClassNamed(name); !ok {
		return "", fmt.Errorf("%s is not a command, a subcommand such as config|get, or a category such as @dangerous", shown(name))
	}
	if spec := command.Named(name); spec != nil && spec.Flags.Has(command.NoAuth) {
		return "", fmt.Errorf("%s cannot be denied", spec.Title())
	}
	return name, nil
}

// checkSecurity makes the checks that involve more than one setting.
func (l *loader) checkSecurity(p *placedPool) error {
	one := p.place.checkOnePassword
	if err := cmp.Or(one("password"), one("shard_password"), one("sentinel_password"), p.checkUsers()); err != nil {
		return err
	}
	for _, name := range []string{"sentinel_user", "sentinel_password_file", "sentinel_tls"} {
		if p.place.holds(name) && !p.Failover.BySentinels() {
			return p.place.at(name).errorf("has no effect without sentinels")
		}
	}
	if p.Embedded && (p.Security.ShardUser != "" || p.Security.ShardTLS != nil) {
		return p.place.errorf("shard_user and shard_tls are for listed shards; embedded ones have private sockets")
	}
	if p.Security.TLS != nil && p.Listen.Network == Unix {
		return p.place.at("tls").errorf("is for host:port; a socket is protected by its mode")
	}
	if p.Twemproxy && p.IsExposed() {
		l.warn(p.listenPlace, "any client that can reach this address has full access; set redis_auth, or listen on 127.0.0.1")
	}
	return nil
}

func (s setting) checkOnePassword(name string) error {
	if s.holds(name) && s.holds(name+"_file") {
		return s.at(name+"_file").errorf("give either this or %s", name)
	}
	return nil
}

// HasLogin reports whether the pool has a password or users.
func (p Pool) HasLogin() bool { return p.Password != "" || len(p.Security.Users) > 0 }

// IsProtected reports whether protected mode is on. A twemproxy file stays as open as it was.
func (p Pool) IsProtected() bool { return !p.Twemproxy && !p.Security.Unprotected }

// IsExposed reports whether the pool listens beyond loopback and asks for no password,
// so that only protected mode keeps other machines out.
func (p Pool) IsExposed() bool {
	host, _ := p.Listen.hostPort()
	if ip, _ := netip.ParseAddr(host); p.Listen.Network != TCP || host == "localhost" || ip.IsLoopback() {
		return false
	}
	return p.Password == "" && (len(p.Security.Users) == 0 || slices.ContainsFunc(p.Security.Users, func(u User) bool {
		built, err := acl.NewUser(u.Name, u.AllRules()...)
		return err == nil && u.Name == acl.DefaultName && built.Enabled() && !built.NeedsPassword()
	}))
}
