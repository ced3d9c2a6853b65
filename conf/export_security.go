package conf

import (
	"crypto/tls"
	"fmt"
	"slices"
	"strings"
)

type securityEntry struct {
	Password             string      `yaml:"password,omitempty"`
	PasswordFile         string      `yaml:"password_file,omitempty"`
	Users                []userEntry `yaml:"users,omitempty"`
	ProtectedMode        *bool       `yaml:"protected_mode,omitempty"`
	TLS                  *tlsEntry   `yaml:"tls,omitempty"`
	ShardUser            string      `yaml:"shard_user,omitempty"`
	ShardPassword        string      `yaml:"shard_password,omitempty"`
	ShardPasswordFile    string      `yaml:"shard_password_file,omitempty"`
	ShardTLS             *tlsEntry   `yaml:"shard_tls,omitempty"`
	SentinelUser         string      `yaml:"sentinel_user,omitempty"`
	SentinelPassword     string      `yaml:"sentinel_password,omitempty"`
	SentinelPasswordFile string      `yaml:"sentinel_password_file,omitempty"`
	SentinelTLS          *tlsEntry   `yaml:"sentinel_tls,omitempty"`
	DenyCommands         []string    `yaml:"deny_commands,omitempty,flow"`
	ReadOnly             bool        `yaml:"read_only,omitempty"`
	MaxValueSize         string      `yaml:"max_value_size,omitempty"`
	MaxKeys              int         `yaml:"max_keys,omitempty"`
}

type userEntry struct {
	Name           string `yaml:"name"`
	Rules          string `yaml:"rules,omitempty"`
	Password       string `yaml:"password,omitempty"`
	PasswordFile   string `yaml:"password_file,omitempty"`
	PasswordSHA256 string `yaml:"password_sha256,omitempty"`
}

type tlsEntry struct {
	CertFile           string `yaml:"cert_file,omitempty"`
	KeyFile            string `yaml:"key_file,omitempty"`
	CAFile             string `yaml:"ca_file,omitempty"`
	ClientCertificates string `yaml:"client_certificates,omitempty"`
	ServerName         string `yaml:"server_name,omitempty"`
}

func (p Pool) securityEntry() securityEntry {
	s := p.Security
	entry := securityEntry{
		Password: unlessFrom(s.PasswordFile, p.Password), PasswordFile: s.PasswordFile, TLS: s.TLS.entry(),
		ShardUser: s.ShardUser, ShardPassword: unlessFrom(s.ShardPasswordFile, p.ShardPassword), ShardPasswordFile: s.ShardPasswordFile,
		ShardTLS: s.ShardTLS.entry(), DenyCommands: s.DenyCommands, ReadOnly: s.ReadOnly, MaxKeys: s.MaxKeys,
		SentinelUser: s.SentinelUser, SentinelPassword: unlessFrom(s.SentinelPasswordFile, p.Failover.SentinelPassword),
		SentinelPasswordFile: s.SentinelPasswordFile, SentinelTLS: s.SentinelTLS.entry(),
	}
	if s.MaxValueBytes > 0 {
		entry.MaxValueSize = fmt.Sprintf("%db", s.MaxValueBytes)
	}
	if s.Unprotected || p.Twemproxy && p.IsExposed() {
		entry.ProtectedMode = new(false)
	}
	for _, u := range s.Users {
		entry.Users = append(entry.Users, userEntry{u.Name, strings.Join(u.Rules, " "), unlessFrom(u.PasswordFile, u.Password), u.PasswordFile, u.PasswordSHA256})
	}
	return entry
}

// unlessFrom leaves a password in its file, if it has one.
func unlessFrom(file, password string) string {
	if file != "" {
		return ""
	}
	return password
}

func (t *TLS) entry() *tlsEntry {
	if t == nil {
		return nil
	}
	entry := &tlsEntry{CertFile: t.CertFile, KeyFile: t.KeyFile, CAFile: t.CAFile, ServerName: t.Config.ServerName}
	if t.Config.ClientAuth == tls.VerifyClientCertIfGiven {
		entry.ClientCertificates = "optional"
	}
	return entry
}

// checkForTwemproxy refuses to leave a protection out.
func (s Security) checkForTwemproxy() error {
	var lost []string
	for name, set := range map[string]bool{
		"users": len(s.Users) > 0, "tls": s.TLS != nil, "shard_tls": s.ShardTLS != nil, "shard_user": s.ShardUser != "",
		"deny_commands": len(s.DenyCommands) > 0, "read_only": s.ReadOnly, "max_value_size": s.MaxValueBytes > 0, "max_keys": s.MaxKeys > 0,
	} {
		if set {
			lost = append(lost, name)
		}
	}
	if slices.Sort(lost); len(lost) > 0 {
		return fmt.Errorf("twemproxy has nothing like %s; export from a config without them", strings.Join(lost, ", "))
	}
	return nil
}

// WithoutPasswords returns the pool with no password and no hash of one, and whether it had any.
func (p Pool) WithoutPasswords() (bare Pool, had bool) {
	had = p.Password+p.ShardPassword+p.Failover.SentinelPassword != ""
	p.Password, p.ShardPassword, p.Failover.SentinelPassword = "", "", ""
	p.Security.Users = slices.Clone(p.Security.Users)
	for i, u := range p.Security.Users {
		rules := slices.DeleteFunc(slices.Clone(u.Rules), func(rule string) bool { return strings.IndexAny(rule, "><#!") == 0 })
		if len(rules) < len(u.Rules) || u.Password+u.PasswordSHA256 != "" {
			// A nopass that the password has overridden must not come into force.
			had, rules = true, slices.DeleteFunc(rules, func(rule string) bool { return strings.EqualFold(rule, "nopass") })
		}
		p.Security.Users[i] = User{Name: u.Name, Rules: rules, PasswordFile: u.PasswordFile}
	}
	return p, had
}
