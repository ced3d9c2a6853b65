package settings

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"keyway/internal/base/durable"
	"keyway/internal/redis/resp"
)

// Rewrite stores in s.File the settings that differ from those in saved. The
// rest of the file, with its comments, stays as it is.
func (s *Settings) Rewrite(saved Settings) error {
	content, err := os.ReadFile(s.File)
	if err != nil {
		return err
	}
	savedTable := saved.Table()
	for index, setting := range s.Table() {
		switch {
		case setting.Value.String() == savedTable[index].Value.String():
		case isYAML(s.File):
			if content, err = rewriteYAML(content, setting); err != nil {
				return err
			}
		default:
			content = rewriteRedisConf(content, setting)
		}
	}
	return replaceFile(s.File, content)
}

// rewriteRedisConf puts the setting last, where no include can override it.
func rewriteRedisConf(content []byte, setting Setting) (rewritten []byte) {
	for line := range bytes.Lines(content) {
		if words := strings.Fields(string(line)); len(words) == 0 || !setting.IsCalled(words[0]) {
			rewritten = append(append(rewritten, bytes.TrimSuffix(line, []byte{'\n'})...), '\n')
		}
	}
	if setting.Name == "save" && setting.Value.String() != "" { // The line would add to an included file's rules.
		rewritten = append(rewritten, "save \"\"\n"...)
	}
	rewritten = append(rewritten, setting.Name+" "...)
	return append(resp.AppendQuoted(rewritten, setting.Value.String()), '\n')
}

func rewriteYAML(content []byte, setting Setting) ([]byte, error) {
	var document yaml.Node
	if err := yaml.Unmarshal(content, &document); err != nil {
		return nil, err
	}
	if len(document.Content) == 0 {
		document = yaml.Node{Kind: yaml.DocumentNode, Content: []*yaml.Node{{Kind: yaml.MappingNode}}}
	}
	root, found := document.Content[0], false
	if root.Kind != yaml.MappingNode {
		return nil, errors.New("the file no longer holds settings")
	}
	value := yaml.Node{Kind: yaml.ScalarNode, Value: setting.Value.String(), Style: yaml.DoubleQuotedStyle}
	for pair := range slices.Chunk(root.Content, 2) {
		if setting.IsCalled(pair[0].Value) {
			value.LineComment = pair[1].LineComment
			*pair[1], found = value, true
		}
	}
	if !found {
		root.Content = append(root.Content, &yaml.Node{Kind: yaml.ScalarNode, Value: setting.Name}, &value)
	}
	return yaml.Marshal(&document)
}

// replaceFile leaves the old content or the new, whenever the machine stops.
func replaceFile(path string, content []byte) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	temp, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".*")
	if err != nil {
		return err
	}
	if err := temp.Chmod(info.Mode()); err != nil {
		durable.Discard(temp)
		return err
	}
	return durable.Replace(temp, path, content)
}
