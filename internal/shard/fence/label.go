package fence

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"keyway/internal/redis/resp"
)

// Label says which shard of which pool a server is. It is a library whose one function
// has the label for its description, so that reading it fetches no code. The code ends
// in a comment that holds the pool's record. Both are in base64, which Lua takes as it is.
type Label struct {
	// ID is the pool's. It has only letters and digits.
	ID       string `json:"id"`
	Pool     string `json:"pool"`
	Database int    `json:"database"`
	// Shard is empty on a server that is about to join the placement, or has left it.
	Shard    string   `json:"shard,omitempty"`
	Revision Revision `json:"revision"`
}

// Revision orders the records of one pool by what they know of the keys' whereabouts,
// also if they come from stores that have gone separate ways.
type Revision struct {
	Epoch      uint64 `json:"epoch"`
	Promotions uint64 `json:"promotions"`
	Fence      uint64 `json:"fence"`
	Serial     uint64 `json:"serial"`
}

// Compare returns a negative number if r is the older one, and a positive one if other is.
func (r Revision) Compare(other Revision) int { return slices.Compare(r.numbers(), other.numbers()) }

// Ahead reports whether r knows of a move, a new primary or a hold that other does not.
func (r Revision) Ahead(other Revision) bool {
	r.Serial = other.Serial
	return r.Compare(other) > 0
}

func (r Revision) numbers() []uint64 { return []uint64{r.Epoch, r.Promotions, r.Fence, r.Serial} }

const (
	labelPrefix   = libraryPrefix + "label_"
	recordComment = "\n--"
)

// Library names the library that holds the label.
func (l Label) Library() string {
	r := l.Revision
	return fmt.Sprintf("%s%s_%d_%d_%d_%d", labelPrefix, l.ID, r.Epoch, r.Promotions, r.Fence, r.Serial)
}

func parseLabel(library resp.Value) (label Label, ok bool) {
	name, _ := library.Field("library_name")
	functions, _ := library.Field("functions")
	if len(functions.Elements) != 1 {
		return label, false
	}
	description, _ := functions.Elements[0].Field("description")
	text, err := base64.StdEncoding.DecodeString(description.String())
	return label, err == nil && json.Unmarshal(text, &label) == nil && label.Library() == name.String()
}

func (m *Marks) add(label Label) {
	index := slices.IndexFunc(m.Labels, func(other Label) bool { return other.ID == label.ID })
	if index < 0 {
		m.Labels = append(m.Labels, label)
		return
	}
	if label.Revision.Compare(m.Labels[index].Revision) > 0 {
		label, m.Labels[index] = m.Labels[index], label
	}
	m.superseded = append(m.superseded, label)
}

// Label finds that of the pool with an ID.
func (m Marks) Label(id string) (Label, bool) {
	index := slices.IndexFunc(m.Labels, func(label Label) bool { return label.ID == id })
	if index < 0 {
		return Label{}, false
	}
	return m.Labels[index], true
}

// Write puts the label and its record on a server. Of the pool's labels there, only the newest stays.
func (l Label) Write(server *resp.Client, record []byte) error {
	description, err := json.Marshal(l)
	if err != nil {
		return err
	}
	encode := base64.StdEncoding.EncodeToString
	source := fmt.Sprintf("#!lua name=%s\nredis.register_function{function_name='%[1]s', callback=function() end, flags={'no-writes'}, description='%s'}%s%s",
		l.Library(), encode(description), recordComment, encode(record))
	if err := load(server, source); err != nil {
		return fmt.Errorf("writing the label with FUNCTION LOAD: %w", err)
	}
	marks, err := Inspect(server)
	if err != nil {
		return err
	}
	for _, old := range marks.superseded {
		if err := remove(server, old.Library()); err != nil {
			return err
		}
	}
	return nil
}

// RemoveLabels takes a pool's labels off the server, with any older one that a crash has left there.
func (m Marks) RemoveLabels(server *resp.Client, id string) error {
	for _, label := range slices.Concat(m.superseded, m.Labels) {
		if label.ID != id {
			continue
		}
		if err := remove(server, label.Library()); err != nil {
			return err
		}
	}
	return nil
}

// ReadRecord returns what was written with the label, or with a newer one that has replaced it since.
func (l Label) ReadRecord(server *resp.Client) (record []byte, err error) {
	libraries, err := server.Do("FUNCTION", "LIST", "WITHCODE", "LIBRARYNAME", labelPrefix+l.ID+"_*")
	if err != nil {
		return nil, err
	}
	var source string
	for _, library := range libraries.Elements {
		if found, ok := parseLabel(library); ok && found.Revision.Compare(l.Revision) >= 0 {
			code, _ := library.Field("library_code")
			l, source = found, code.String()
		}
	}
	_, text, found := strings.Cut(source, recordComment)
	if !found {
		return nil, errors.New("its label has been removed")
	}
	return base64.StdEncoding.DecodeString(text)
}
