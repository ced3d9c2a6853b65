package difftest

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
)

const (
	keysPerFamily = 3
	// One key in strayKeyOdds is of any family, and one step in damageOdds is damaged.
	strayKeyOdds = 15
	damageOdds   = 6
)

// source makes the steps of a run.
type source struct {
	*rand.Rand
	prefix   string
	families []family
	words    words
	keys     []string
	forms    []form // each as often as its weight says
	// repeats is the count that the latest #{ } chose.
	repeats int
}

// step is the commands between two markers.
type step struct {
	commands [][]string
	rule     rule
}

func newSource(t testing.TB, options Options) *source {
	s := &source{Rand: rand.New(rand.NewPCG(options.Seed, 0)), prefix: options.KeyPrefix, words: commonWords()}
	if options.Families == nil {
		options.Families = Families()
	}
	for _, f := range append(families(), redis8Families()...) {
		maps.Copy(s.words, f.words)
		s.words[f.name] = func(s *source) string {
			if s.IntN(strayKeyOdds) == 0 {
				return s.word("key")
			}
			return s.key(f.name, s.IntN(keysPerFamily))
		}
		if slices.Contains(options.Families, f.name) {
			s.enlist(f)
		}
	}
	if options.SeveralKeys {
		s.addForms(formsOfSeveralKeys())
	}
	if options.Newer {
		s.addForms(newerForms())
	}
	if len(s.families) < len(options.Families) {
		t.Fatalf("families %q are not all among %q", options.Families, Families())
	}
	s.words["key"] = oneOf(s.keys...)
	return s
}

func (s *source) addForms(forms []form) {
	for _, form := range forms {
		for range max(form.weight, 1) {
			s.forms = append(s.forms, form)
		}
	}
}

func (s *source) enlist(f family) {
	s.families = append(s.families, f)
	s.addForms(f.forms)
	if f.audit != nil {
		for index := range keysPerFamily {
			s.keys = append(s.keys, s.key(f.name, index))
		}
	}
}

func (s *source) key(family string, index int) string { return s.prefix + family + strconv.Itoa(index) }

func (s *source) word(name string) string {
	word, known := s.words[name]
	if !known {
		panic("difftest: no word $" + name)
	}
	return word(s)
}

func (s *source) step() step { return s.stepOf(s.forms[s.IntN(len(s.forms))]) }

func (s *source) stepOf(f form) step {
	for {
		commands := s.expand(f.template)
		if !f.intact && s.IntN(damageOdds) == 0 {
			victim := s.IntN(len(commands))
			commands[victim] = s.damage(commands[victim])
		}
		if f.safe != nil && slices.ContainsFunc(commands, func(args []string) bool { return !f.safe(args) }) {
			continue
		}
		if f.then != nil {
			commands = append(commands, f.then(commands[0]))
		}
		for _, args := range commands {
			s.prefixKeys(args)
		}
		if f.aged {
			commands = s.age(commands)
		}
		return step{commands, f.rule}
	}
}

func (s *source) age(commands [][]string) [][]string {
	var keys []string
	for _, args := range commands {
		keys = append(keys, keysOf(args)...)
	}
	slices.Sort(keys)
	for _, key := range slices.Compact(keys) {
		if s.IntN(2) == 0 {
			commands = slices.Insert(commands, 0, []string{"PEXPIREAT", key, s.word("later")})
		}
		commands = append(commands, []string{"TYPE", key}, []string{"PEXPIRETIME", key})
	}
	return commands
}

// commandOfSeveralKeys does not end unless the run has a family with such commands.
func (s *source) commandOfSeveralKeys() []string {
	for {
		if args := s.plainCommand(); len(keysOf(args)) > 1 {
			return args
		}
	}
}

func keysOf(args []string) (keys []string) {
	if spec, request, err := resolve(args); err == nil {
		for _, index := range spec.KeyIndexes(nil, request) {
			keys = append(keys, args[index])
		}
	}
	return keys
}

// plainCommand returns a command of any family that is compared byte for byte.
func (s *source) plainCommand() []string {
	const attempts = 100
	for range attempts {
		f := s.forms[s.IntN(len(s.forms))]
		if f.rule == nil && f.then == nil && !f.intact && !strings.Contains(f.template, ";") {
			return s.stepOf(f).commands[0]
		}
	}
	return []string{"PING"}
}

// damage makes one change to a command, but leaves its name.
func (s *source) damage(args []string) []string {
	bad := oneOf(hostile()...)(s)
	if len(args) == 1 {
		return append(args, bad)
	}
	i, j := 1+s.IntN(len(args)-1), 1+s.IntN(len(args)-1)
	switch s.IntN(7) {
	case 0:
		return slices.Delete(args, i, i+1)
	case 1:
		return args[:i]
	case 2:
		return slices.Insert(args, i+1, args[j])
	case 3:
		return append(args, bad)
	case 4:
		args[i], args[j] = args[j], args[i]
	default:
		args[i] = bad
	}
	return args
}

// prefixKeys covers whatever damage has put in the place of a key.
func (s *source) prefixKeys(args []string) {
	spec, request, err := resolve(args)
	if err != nil {
		return
	}
	for _, index := range spec.KeyIndexes(nil, request) {
		if !strings.HasPrefix(args[index], s.prefix) {
			args[index] = s.prefix + args[index]
		}
	}
}

// audit returns steps that read back the keys of one family.
func (s *source) audit() (steps []step) {
	f := s.families[s.IntN(len(s.families))]
	for index := range keysPerFamily {
		s.words["it"] = oneOf(s.key(f.name, index))
		for _, form := range f.audit {
			steps = append(steps, step{s.expand(form.template), form.rule})
		}
	}
	return steps
}
