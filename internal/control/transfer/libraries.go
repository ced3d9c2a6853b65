package transfer

import (
	"fmt"
	"slices"

	"keyway/internal/shard/fence"
)

// followLibraries gives the targets the first source's function libraries, if
// those may have changed. FUNCTION FLUSH and RESTORE cannot be replayed, since
// they would replace a target's fence.
func (f *follower) followLibraries() error {
	wanted := slices.ContainsFunc(f.transfer.targets, func(t *target) bool { return t.Libraries })
	if !f.librariesChanged || f.index != 0 || !wanted {
		return nil
	}
	replies, err := f.source.ask([]string{"FUNCTION", "LIST", "WITHCODE"})
	if err != nil {
		return err
	}
	if err := replies[0].Err(); err != nil {
		return fmt.Errorf("source %v: listing its functions: %w", f.source.Server, err)
	}
	current := map[string]string{}
	var changed, gone []string
	for _, library := range replies[0].Elements {
		name, _ := library.Field("library_name")
		code, _ := library.Field("library_code")
		if fence.IsLibrary(name.String()) {
			continue
		}
		if current[name.String()] = code.String(); f.libraries[name.String()] != code.String() {
			changed = append(changed, code.String())
		}
	}
	// A changed library goes first too: one of its functions may have moved to another.
	for name, code := range f.libraries {
		if current[name] != code {
			gone = append(gone, name)
		}
	}
	f.libraries, f.librariesChanged = current, false
	return f.copyLibraries(gone, changed)
}

func (c *copier) copyLibraries(goneNames, sources []string) error {
	for index, target := range c.transfer.targets {
		if !target.Libraries || len(goneNames)+len(sources) == 0 {
			continue
		}
		l, err := c.link(index, 0)
		if err != nil {
			return err
		}
		for _, name := range goneNames {
			l.begin(sent{optional: true}, 3).text("FUNCTION").text("DELETE").text(name)
		}
		for _, source := range sources {
			l.begin(sent{}, 4).text("FUNCTION").text("LOAD").text("REPLACE").text(source)
		}
	}
	return c.settle()
}
