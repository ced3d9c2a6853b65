package command

import "strings"

// Class is a set of commands as a setting names it: a category such as "@read",
// "@all", a command with its subcommands, or one subcommand such as "config|get".
type Class struct {
	name       string
	categories Categories
	spec       *Spec
}

// ClassNamed returns the class with a name in any case. Outside the table it
// takes only names with a dot, which is how modules spell their commands, so
// that a misspelt name does not pass for one.
func ClassNamed(name string) (class Class, ok bool) {
	if !IsPlainWord([]byte(name)) {
		return Class{}, false
	}
	class.name = strings.ToLower(name)
	switch category, isCategory := strings.CutPrefix(class.name, "@"); {
	case class.name == "@all":
		class.categories = AllCategories
	case isCategory:
		class.categories = CategoryNamed(category)
		return class, class.categories != 0
	default:
		class.spec = Named(name)
		return class, class.spec != nil || strings.Contains(name, ".") && !strings.Contains(name, "|")
	}
	return class, true
}

// String returns the name in lower case.
func (c Class) String() string { return c.name }

// IsCategory reports whether the class is a category rather than a command.
func (c Class) IsCategory() bool { return c.categories != 0 }

// ReachesModules reports whether a command outside the table may be in the class.
func (c Class) ReachesModules() bool { return c.spec == nil }

// Contains reports whether a command, which may be one of [FromInfo], is in the class.
func (c Class) Contains(spec *Spec) bool {
	switch {
	case c.IsCategory():
		return spec.Categories&c.categories != 0
	case c.spec != nil:
		return spec == c.spec || spec.Parent == c.spec
	}
	return strings.EqualFold(spec.Name, c.name)
}
