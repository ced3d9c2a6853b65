package command

import "iter"

// Permission is what an ACL must grant on a key. A command that only asks
// whether a key exists, or for its size, needs either part and so names none.
type Permission uint8

// The parts of a permission.
const (
	MayRead Permission = 1 << iota
	MayWrite
)

// Permissions yields the position of each key with what this call needs on it.
func (s *Spec) Permissions(args [][]byte) iter.Seq2[int, Permission] {
	return func(yield func(int, Permission) bool) {
		for index, access := range s.Keys(args) {
			if !yield(index, s.permission(access, args)) {
				return
			}
		}
	}
}

// narrow returns what one call does with a key, where access is the most that any call of the command does.
func (s *Spec) narrow(access Access, args [][]byte) Access {
	const setOptions, delexOptions = 3, 2
	switch {
	case s.Name == "set" && !hasOption(args, setOptions, "get"):
		if hasOption(args, setOptions, comparisons...) {
			return sets
		}
		return overwrites
	case s.Name == "delex" && !hasOption(args, delexOptions, comparisons...):
		return removes
	case s.Name == "bitfield" && bitfieldOnlyReads(args), s.ID == Other && s.Flags.Has(ReadOnly):
		return reads
	}
	return access
}

func (s *Spec) permission(access Access, args [][]byte) (needed Permission) {
	access = s.narrow(access, args)
	if access&accessReveal != 0 {
		needed |= MayRead
	}
	if access&(accessUpdate|accessInsert|accessDelete) != 0 {
		needed |= MayWrite
	}
	return needed
}
