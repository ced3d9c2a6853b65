package conf

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	maxFileBytes = 8 << 20
	// maxSettings counts a setting each time an alias repeats it, so that a small
	// file cannot expand without bound.
	maxSettings   = 1 << 20
	maxMergeDepth = 16
)

// source is a file, a flag or a variable.
type source struct {
	name string
	// lines holds the line of each setting that has been read, by path, for the checks
	// that come after decoding.
	lines map[string]int
	// literalNull makes the words null and ~ plain text, as they are to twemproxy.
	literalNull bool
	visited     int
}

// setting is a value, still undecoded, and the place where the user wrote it.
type setting struct {
	source *source
	path   string // Such as pools[0].timeout. Empty for a whole file, a flag or a variable.
	line   int
	node   *yaml.Node
}

// entry is a member of a mapping.
type entry struct {
	key string
	setting
}

func newSetting(sourceName string, node *yaml.Node) setting {
	return setting{source: &source{name: sourceName, lines: map[string]int{}}, node: node}
}

// textSetting is the value of a flag or a variable.
func textSetting(sourceName, text string) setting {
	return newSetting(sourceName, &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text})
}

func emptyMapping() *yaml.Node { return &yaml.Node{Kind: yaml.MappingNode} }

// readFile parses a YAML file. An empty one is an error: it is more likely a failed
// deployment than a wish for the defaults.
func readFile(path string) (setting, error) {
	file, err := os.Open(path)
	if err != nil {
		return setting{}, fmt.Errorf("reading the config file: %w", err)
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if err != nil {
		return setting{}, fmt.Errorf("reading the config file: %w", err)
	}
	root := newSetting(path, emptyMapping())
	if len(data) > maxFileBytes {
		return setting{}, root.errorf("a config file may have at most %d MB", maxFileBytes>>20)
	}
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	for found := false; ; {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF) && found:
			return root, nil
		case errors.Is(err, io.EOF):
			return setting{}, root.errorf("the file holds no settings; for the defaults, give no config file")
		case err != nil:
			return setting{}, root.syntaxError(err)
		case isNull(document.Content[0]):
		case found:
			root.line = document.Line
			return setting{}, root.errorf("a second YAML document starts here; a config file holds one")
		default:
			root.node, found = document.Content[0], true
		}
	}
}

func (s setting) syntaxError(err error) error {
	problem := strings.TrimPrefix(err.Error(), "yaml: ")
	if strings.Contains(problem, "unknown anchor") { // The parser quotes it, and it may be a password.
		problem = "a value starts with * but names no anchor; put it in quotes"
	}
	return s.errorf("not valid YAML (UTF-8, indented with spaces): %s", problem)
}

func isNull(node *yaml.Node) bool { return node.ShortTag() == "!!null" }

// String names the place, as in "keyway.yaml:7: pools[0].timeout".
func (s setting) String() string {
	place := s.source.name
	if s.line > 0 {
		place += fmt.Sprintf(":%d", s.line)
	}
	if s.path != "" {
		place += ": " + s.path
	}
	return place
}

func (s setting) errorf(format string, args ...any) error {
	return fmt.Errorf("%s: %w", s, fmt.Errorf(format, args...))
}

func (s setting) pathTo(name string) string {
	if s.path == "" {
		return name
	}
	return s.path + "." + name
}

// at returns the place of a setting below s. One that the file leaves out gets the
// line of its nearest parent.
func (s setting) at(name string) setting {
	s.path = s.pathTo(name)
	for path := s.path; path != ""; path = path[:max(0, strings.LastIndexAny(path, ".["))] {
		if line, ok := s.source.lines[path]; ok {
			s.line = line
			break
		}
	}
	return s
}

// holds reports whether the file gives a setting below s.
func (s setting) holds(name string) bool {
	_, given := s.source.lines[s.pathTo(name)]
	return given
}

func (s setting) child(path string, line int, node *yaml.Node) (setting, error) {
	if s.source.visited++; s.source.visited > maxSettings {
		return setting{}, s.errorf("the file expands to more than %d settings", maxSettings)
	}
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	return setting{source: s.source, path: path, line: line, node: node}, nil
}

// items returns the members of a list. A setting without a value is an empty list.
func (s setting) items() ([]setting, error) {
	if s.node.Kind != yaml.SequenceNode && !isNull(s.node) {
		return nil, s.errorf(`must be a list: [a, b], or one "- item" a line`)
	}
	items := make([]setting, len(s.node.Content))
	for i, node := range s.node.Content {
		var err error
		if items[i], err = s.child(fmt.Sprintf("%s[%d]", s.path, i), node.Line, node); err != nil {
			return nil, err
		}
		s.source.lines[items[i].path] = node.Line
	}
	return items, nil
}

// entries returns the members of a mapping in order, then those that "<<" merges in.
func (s setting) entries() ([]entry, error) {
	entries, err := s.mergedEntries(0)
	for _, entry := range entries {
		s.source.lines[entry.path] = entry.line
	}
	return entries, err
}

func (s setting) mergedEntries(depth int) ([]entry, error) {
	if s.node.Kind != yaml.MappingNode {
		return nil, s.errorf(`must hold settings, written "name: value"`)
	}
	var entries, inherited []entry
	lines := map[string]int{}
	for i := 0; i < len(s.node.Content); i += 2 {
		key := s.node.Content[i]
		value, err := s.child(s.pathTo(key.Value), key.Line, s.node.Content[i+1])
		if err != nil {
			return nil, err
		}
		if line, repeated := lines[key.Value]; repeated {
			if isNull(value.node) { // Such a key may be a password that lacks its space.
				value.path = s.path
			}
			return nil, value.errorf("already set on line %d; keep one of the two", line)
		}
		lines[key.Value] = key.Line
		if key.ShortTag() != "!!merge" {
			entries = append(entries, entry{key.Value, value})
		} else if inherited, err = s.inherit(value.node, depth+1); err != nil {
			return nil, err
		}
	}
	for _, entry := range inherited {
		if _, overridden := lines[entry.key]; !overridden {
			entries, lines[entry.key] = append(entries, entry), entry.line
		}
	}
	return entries, nil
}

// inherit reads the value of "<<": a mapping, or a list of them.
func (s setting) inherit(value *yaml.Node, depth int) ([]entry, error) {
	if depth > maxMergeDepth {
		return nil, s.errorf(`"<<" is nested more than %d deep, or includes itself`, maxMergeDepth)
	}
	nodes := []*yaml.Node{value}
	if value.Kind == yaml.SequenceNode {
		nodes = value.Content
	}
	var inherited []entry
	for _, node := range nodes {
		parent, err := s.child(s.path, node.Line, node)
		if err != nil {
			return nil, err
		}
		entries, err := parent.mergedEntries(depth)
		if err != nil {
			return nil, err
		}
		inherited = append(inherited, entries...)
	}
	return inherited, nil
}
