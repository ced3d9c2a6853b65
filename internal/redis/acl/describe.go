package acl

import (
	"strings"

	"keyway/internal/redis/command"
)

// String returns the user's line of ACL LIST, which shows nothing of its passwords.
func (u *User) String() string {
	text := "user " + u.name + " " + strings.Join(u.flags(), " ") + " " + u.selectors[0].describe()
	for _, s := range u.selectors[1:] {
		text += " (" + s.describe() + ")"
	}
	return text
}

func (u *User) flags() []string {
	flags := []string{"off"}
	if u.enabled {
		flags[0] = "on"
	}
	if u.anyPassword {
		flags = append(flags, "nopass")
	}
	return flags
}

func (s *selector) describe() string {
	words := s.keyRules()
	if !s.allChannels {
		words = append(words, "resetchannels")
	}
	words = append(words, s.channelRules()...)
	return strings.Join(append(words, s.commandRules()...), " ")
}

func (s *selector) commandRules() []string {
	sign := map[bool]string{true: "+", false: "-"}
	rules := []string{sign[s.allCommands] + "@all"}
	for _, rule := range s.commands {
		rules = append(rules, sign[rule.grants]+rule.target())
	}
	return rules
}

func (s *selector) keyRules() (rules []string) {
	if s.allKeys {
		return []string{"~*"}
	}
	sign := map[command.Permission]string{command.MayRead: "%R~", command.MayWrite: "%W~", readAndWrite: "~"}
	for _, k := range s.keys {
		rules = append(rules, sign[k.grants]+string(k.pattern))
	}
	return rules
}

func (s *selector) channelRules() (rules []string) {
	if s.allChannels {
		return []string{"&*"}
	}
	for _, pattern := range s.channels {
		rules = append(rules, "&"+string(pattern))
	}
	return rules
}
