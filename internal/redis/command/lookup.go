package command

import "strings"

// byName is an open-addressed table of the top-level commands. It is sparse
// enough that nearly every lookup ends at its first slot.
var byName = func() (slots [2048]*Spec) {
	for spec := range All() {
		if spec.Parent == nil {
			slot := nameHash([]byte(spec.Name))
			for slots[slot%uint(len(slots))] != nil {
				slot++
			}
			slots[slot%uint(len(slots))] = spec
		}
	}
	return slots
}()

func nameHash(name []byte) (hash uint) {
	const caseBit, longestName = 0x20, 32
	for _, char := range name[:min(len(name), longestName)] {
		hash = hash*37 + uint(char|caseBit)
	}
	return hash
}

// Lookup returns the top-level command with a name in any case, or nil.
func Lookup(name []byte) *Spec {
	for slot := nameHash(name); ; slot++ {
		if spec := byName[slot%uint(len(byName))]; spec == nil || IsName(name, spec.Name) {
			return spec
		}
	}
}

// Named returns the command with a full name such as "config|get", or nil.
func Named(name string) *Spec {
	top, sub, isSubcommand := strings.Cut(name, "|")
	spec := Lookup([]byte(top))
	if spec == nil || !isSubcommand {
		return spec
	}
	return spec.subcommand([]byte(sub))
}

func (s *Spec) subcommand(name []byte) *Spec {
	for _, sub := range s.Subcommands {
		if IsName(name, sub.Name[len(s.Name)+1:]) {
			return sub
		}
	}
	return nil
}
