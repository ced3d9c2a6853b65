package warm

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"

	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
)

// maxDatabases bounds those that are tried before a load. Redis has 16 by default.
const maxDatabases = 1024

// Contents is what [Check] has found in a file.
type Contents struct {
	Commands int64
	// selections are the first SELECT of each database.
	selections []selection
	// firstMulti is a line, or 0 if the file has no transaction.
	firstMulti int
}

type selection struct {
	line     int
	database string
}

// Check reads a whole file, so that a fault in it is found before anything is sent.
func Check(file io.Reader) (contents Contents, err error) {
	inTransaction := false
	err = each(file, func(line int, args [][]byte) error {
		contents.Commands++
		spec, err := command.Resolve(args)
		switch {
		case errors.Is(err, command.ErrUnknown) && bytes.Contains(args[0], []byte(".")): // A module's, which the shards know.
		case err != nil:
			return fmt.Errorf("%+q", err.Error())
		case spec.Name == "select":
			contents.noteSelection(line, string(args[1]))
		case spec.Route == command.RouteTransaction:
			inTransaction = spec.Name == "multi" || inTransaction && spec.Name != "exec" && spec.Name != "discard"
			if inTransaction && contents.firstMulti == 0 {
				contents.firstMulti = line
			}
		case spec.Route == command.RouteBlocking, !spec.HasKeys() && !slices.Contains(keyless(), spec.Name):
			return fmt.Errorf("%s has no place in a file of data", spec.Title())
		}
		return nil
	})
	switch {
	case err != nil:
	case inTransaction:
		err = errors.New("the last MULTI has no EXEC")
	case contents.Commands == 0:
		err = errors.New("the file has no commands")
	}
	return contents, err
}

func keyless() []string {
	return []string{"ping", "echo", "script|load", "function|load", "function|restore"}
}

func (c *Contents) noteSelection(line int, database string) {
	if len(c.selections) < maxDatabases && !slices.ContainsFunc(c.selections, func(s selection) bool { return s.database == database }) {
		c.selections = append(c.selections, selection{line, database})
	}
}

// Try finds out, without writing, whether the server takes the file's SELECTs and MULTIs.
// After a refusal of one, the commands behind it would do something else than was meant.
func (c Contents) Try(server *resp.Client) error {
	for _, s := range c.selections {
		if _, err := server.Do("SELECT", s.database); err != nil {
			return fmt.Errorf("line %d: SELECT %.20q: %w", s.line, s.database, err)
		}
	}
	if len(c.selections) > 0 {
		if _, err := server.Do("SELECT", "0"); err != nil {
			return fmt.Errorf("going back to database 0: %w", err)
		}
	}
	if c.firstMulti == 0 {
		return nil
	}
	for _, name := range []string{"MULTI", "EXEC"} {
		if _, err := server.Do(name); err != nil {
			return fmt.Errorf("line %d: %s: %w", c.firstMulti, name, err)
		}
	}
	return nil
}
