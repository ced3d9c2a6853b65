package acl

import (
	"bytes"
	"slices"
	"strings"

	"keyway/internal/redis/command"
)

const readAndWrite = command.MayRead | command.MayWrite

// selector is one set of rights.
type selector struct {
	// allCommands holds for the commands that no rule covers. Of the others, the
	// last rule decides.
	allCommands bool
	commands    []commandRule

	allKeys     bool
	keys        []keyPattern
	allChannels bool
	channels    [][]byte

	// granted spares the walk through the rules, by command ID. A command that is
	// not marked here may still be allowed.
	granted []bool
}

type commandRule struct {
	grants bool
	class  command.Class
	// firstArgument narrows the rule unless it is empty.
	firstArgument string
}

type keyPattern struct {
	pattern []byte
	grants  command.Permission
}

// apply takes a rule that is not empty.
func (s *selector) apply(rule string) error {
	switch strings.ToLower(rule) {
	case "allcommands", "+@all":
		s.allCommands, s.commands = true, nil
	case "nocommands", "-@all":
		s.allCommands, s.commands = false, nil
	case "allkeys", "~*":
		s.allKeys, s.keys = true, nil
	case "resetkeys":
		s.allKeys, s.keys = false, nil
	case "allchannels", "&*":
		s.allChannels, s.channels = true, nil
	case "resetchannels":
		s.allChannels, s.channels = false, nil
	default:
		return s.applySigned(rule[0], rule[1:])
	}
	return nil
}

func (s *selector) applySigned(sign byte, text string) error {
	switch sign {
	case '+', '-':
		return s.addCommands(text, sign == '+')
	case '~':
		return s.addKeys(text, readAndWrite)
	case '%':
		letters, pattern, found := strings.Cut(text, "~")
		grants := map[string]command.Permission{
			"R": command.MayRead, "W": command.MayWrite, "RW": readAndWrite, "WR": readAndWrite,
		}[strings.ToUpper(letters)]
		if !found || grants == 0 {
			return errBadKeyAccess
		}
		return s.addKeys(pattern, grants)
	case '&':
		return s.addChannels(text)
	}
	return errUnknownRule
}

func (s *selector) addCommands(name string, grants bool) error {
	added, ok := parseCommandRule(name, grants)
	if !ok {
		return errUnknownCommand
	}
	// The rules that the new one overrides are dropped, as in Redis's descriptions.
	s.commands = slices.DeleteFunc(s.commands, func(old commandRule) bool {
		return old.target() == added.target() || strings.HasPrefix(old.target(), added.target()+"|")
	})
	s.commands = append(s.commands, added)
	return nil
}

func parseCommandRule(name string, grants bool) (rule commandRule, ok bool) {
	if class, ok := command.ClassNamed(name); ok {
		return commandRule{grants: grants, class: class}, true
	}
	name, argument, _ := strings.Cut(name, "|")
	spec := command.Named(name)
	unfit := func(char rune) bool { return char < '!' || char > '~' || char == '|' }
	if !grants || spec == nil || spec.Subcommands != nil || argument == "" || strings.ContainsFunc(argument, unfit) {
		return commandRule{}, false
	}
	class, ok := command.ClassNamed(name)
	return commandRule{grants: true, class: class, firstArgument: strings.ToLower(argument)}, ok
}

// target is the rule without its sign.
func (r commandRule) target() string {
	if r.firstArgument == "" {
		return r.class.String()
	}
	return r.class.String() + "|" + r.firstArgument
}

func (s *selector) addKeys(pattern string, grants command.Permission) error {
	switch held := slices.IndexFunc(s.keys, func(k keyPattern) bool { return string(k.pattern) == pattern }); {
	case s.allKeys:
		return errAfterAllKeys
	case strings.ContainsAny(pattern, blanks):
		return errBlankInPattern
	case held >= 0:
		s.keys[held].grants |= grants
	default:
		s.keys = append(s.keys, keyPattern{[]byte(pattern), grants})
	}
	return nil
}

func (s *selector) addChannels(pattern string) error {
	switch {
	case s.allChannels:
		return errAfterAllChannels
	case strings.ContainsAny(pattern, blanks):
		return errBlankInPattern
	case !s.listsChannels([]byte(pattern)):
		s.channels = append(s.channels, []byte(pattern))
	}
	return nil
}

func (s *selector) listsChannels(pattern []byte) bool {
	return slices.ContainsFunc(s.channels, func(held []byte) bool { return bytes.Equal(held, pattern) })
}

// compile works out what follows from the rules, once all have been applied.
func (s *selector) compile() {
	s.granted = make([]bool, command.Count())
	for spec := range command.All() {
		granted, _ := s.decide(spec, nil)
		s.granted[spec.ID] = granted || spec.Flags.Has(command.NoAuth)
	}
}

func (s selector) allowsAll() bool {
	return s.allKeys && s.allChannels && s.allCommands && !slices.ContainsFunc(s.commands, func(r commandRule) bool { return !r.grants })
}
