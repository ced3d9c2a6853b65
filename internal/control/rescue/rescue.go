// Package rescue copies the writes that only one server has into a file, before that server
// is made a replica and loses them.
//
// It asks as a replica would. If the server's backlog reaches back to where its history left the
// primary's, the file has just the commands since, as an append-only file does. That is the
// usual case, and takes a moment whatever the size of the shard. Otherwise it is a whole snapshot.
package rescue

import (
	"bufio"
	"context"
	"errors"
	"io"
	"strconv"
	"strings"

	"keyway/internal/redis/psync"
	"keyway/internal/redis/resp"
	"keyway/internal/shard/fence"
)

var errNoDatabase = errors.New("the commands do not say which database they are for")

// Source is a server that is a primary, and takes no more writes.
type Source struct {
	Server psync.Config
	// From is where its own writes begin, or zero if that is not known. End is its offset.
	From psync.Position
	End  int64
	// Database is the one in use at From, if KnowsDatabase.
	Database      int
	KnowsDatabase bool
}

// Saved says what has been rescued.
type Saved struct {
	// Path is empty if the server had no write of its own after all.
	Path string
	// Writes counts the file's commands, and is zero for a snapshot.
	Writes int
	// Reached is the point in the server's history up to which nothing is missing.
	Reached psync.Position
}

// Save writes a file whose name begins with name.
func (f Folder) Save(ctx context.Context, name string, source Source) (Saved, error) {
	saved, err := f.save(ctx, name, source)
	if errors.Is(err, errNoDatabase) {
		source.From = psync.Position{}
		return f.save(ctx, name, source)
	}
	return saved, err
}

func (f Folder) save(ctx context.Context, name string, source Source) (saved Saved, err error) {
	link, err := psync.Connect(ctx, source.Server, source.From)
	if err != nil {
		return saved, err
	}
	defer link.Close()
	file, err := f.newDraft()
	if err != nil {
		return saved, err
	}
	defer file.discard()
	suffix := snapshotSuffix
	if saved.Reached = link.Start; link.Full {
		err = copySnapshot(file, link)
	} else {
		suffix, saved.Reached.Offset = commandsSuffix, source.End
		if saved.Writes, err = copyWrites(file, link, source); saved.Writes == 0 {
			return saved, err
		}
	}
	if err == nil {
		saved.Path, err = file.publish(name, suffix)
	}
	return saved, err
}

func copySnapshot(file io.Writer, link *psync.Link) error {
	snapshot, _, err := link.Snapshot()
	if err == nil {
		_, err = io.Copy(file, snapshot)
	}
	return err
}

// copyWrites copies a stream up to the source's end, without what changes no data.
func copyWrites(file io.Writer, stream io.Reader, source Source) (writes int, err error) {
	output, selected := bufio.NewWriter(file), false
	commands := psync.NewCommands(io.LimitReader(stream, source.End-source.From.Offset), source.From.Offset)
	for offset := source.From.Offset; offset < source.End; {
		command, err := commands.Next()
		if err != nil {
			return 0, err
		}
		offset = command.End
		switch name := strings.ToUpper(string(command.Args[0])); {
		case changesNoData(name, command.Args):
			continue
		case name == "SELECT":
			selected = true
		case name == "MULTI" || name == "EXEC":
		case selected:
			writes++
		case !source.KnowsDatabase || name == "FLUSHDB": // That may have been for an empty one.
			return 0, errNoDatabase
		default:
			_, _ = output.Write(resp.AppendCommand(nil, "SELECT", strconv.Itoa(source.Database)))
			writes, selected = writes+1, true
		}
		_, _ = output.Write(command.Raw) // Flush reports an error.
	}
	return writes, output.Flush()
}

func changesNoData(name string, args [][]byte) bool {
	switch name {
	case "PING", "REPLCONF", "PUBLISH", "SPUBLISH":
		return true
	case "FUNCTION":
		return fence.ChangesOwnLibrary(args)
	case "HSET", "HDEL":
		return len(args) > 1 && string(args[1]) == fence.LedgerKey
	case "DEL":
		return len(args) == 2 && string(args[1]) == fence.LedgerKey
	}
	return false
}
