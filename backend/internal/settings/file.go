package settings

import (
	"bytes"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"keyway/internal/base/smallfile"
	"keyway/internal/redis/resp"
)

// errUnknown is wrapped by the error for a name that is not in the table.
var errUnknown = errors.New("unknown setting")

// Apply changes one setting. Its error names the setting.
func (s *Settings) Apply(name, value string) error {
	setting, found := s.Find(name)
	if !found {
		return fmt.Errorf("%w %q", errUnknown, name)
	}
	if err := setting.Value.Set(value); err != nil {
		return fmt.Errorf("%s %q: %w", name, value, err)
	}
	return nil
}

// Load applies a file: YAML if its name ends in .yaml or .yml, and otherwise a
// redis.conf. That was written for another program, so what the store does not
// support in it is skipped and listed; in YAML it is an error.
func (s *Settings) Load(path string) (skipped []string, err error) {
	s.File, s.hasSaveLine = path, false
	if isYAML(path) {
		return nil, s.loadYAML(path)
	}
	skipped, err = s.loadRedisConf(path, 0)
	slices.Sort(skipped)
	return slices.Compact(skipped), err
}

func isYAML(path string) bool { return filepath.Ext(path) == ".yaml" || filepath.Ext(path) == ".yml" }

// loadYAML takes scalars as they are spelled, so that 0123 and no stay text.
func (s *Settings) loadYAML(path string) error {
	content, err := smallfile.Read(path, smallfile.SettingsMB)
	if err != nil {
		return err
	}
	var document yaml.Node
	if err := yaml.Unmarshal(content, &document); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	if len(document.Content) == 0 {
		return nil
	}
	root := document.Content[0]
	if root.Kind != yaml.MappingNode {
		return fmt.Errorf("%s:%d: expected lines of the form name: value", path, root.Line)
	}
	for pair := range slices.Chunk(root.Content, 2) {
		name, value := pair[0], pair[1]
		if value.Kind != yaml.ScalarNode {
			return fmt.Errorf("%s:%d: %s takes one value; put spaces between its parts", path, name.Line, name.Value)
		}
		if err := s.Apply(name.Value, value.Value); err != nil {
			return fmt.Errorf("%s:%d: %w", path, name.Line, err)
		}
	}
	return nil
}

// maxIncludeDepth ends a cycle of include directives.
const maxIncludeDepth = 8

func (s *Settings) loadRedisConf(path string, depth int) (skipped []string, err error) {
	if depth > maxIncludeDepth {
		return nil, fmt.Errorf("includes are nested more than %d deep", maxIncludeDepth)
	}
	content, err := smallfile.Read(path, smallfile.SettingsMB)
	if err != nil {
		return nil, err
	}
	for index, line := range bytes.Split(content, []byte{'\n'}) {
		if line = bytes.TrimSpace(line); len(line) == 0 || line[0] == '#' {
			continue
		}
		more, err := s.applyDirective(line, depth)
		if err != nil {
			return nil, fmt.Errorf("%s:%d: %w", path, index+1, err)
		}
		skipped = append(skipped, more...)
	}
	return skipped, nil
}

func (s *Settings) applyDirective(line []byte, depth int) (skipped []string, err error) {
	words, ok := resp.SplitWords(nil, line)
	if !ok || len(words) == 0 {
		return nil, errors.New("unbalanced quotes")
	}
	name, value := strings.ToLower(string(words[0])), string(bytes.Join(words[1:], []byte{' '}))
	switch name {
	case "include":
		return s.loadRedisConf(value, depth+1)
	case "save": // The first line replaces the default rules, and later ones add to it.
		if value != "" && s.hasSaveLine {
			value = s.Storage.SaveRules.String() + " " + value
		}
		s.hasSaveLine = true
	case "user", "aclfile", "rename-command":
		// Skipping these would open up a server that its owner has locked.
		return nil, fmt.Errorf("%s is not supported; remove it, and restrict access with requirepass", name)
	}
	err = s.Apply(name, value)
	if errors.Is(err, errUnknown) {
		return []string{name}, nil
	}
	return nil, err
}
