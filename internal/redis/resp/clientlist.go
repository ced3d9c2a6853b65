package resp

import (
	"strconv"
	"strings"
)

// ListedClient is a line of CLIENT LIST.
type ListedClient struct {
	ID, Address, Name, Flags, LastCommand string
	AgeSeconds, Database                  int
}

// ParseClientList reads a reply to CLIENT LIST.
func ParseClientList(text string) (clients []ListedClient) {
	for line := range strings.Lines(text) {
		fields := map[string]string{}
		for field := range strings.FieldsSeq(line) {
			name, value, _ := strings.Cut(field, "=")
			fields[name] = value
		}
		age, _ := strconv.Atoi(fields["age"])
		database, _ := strconv.Atoi(fields["db"])
		clients = append(clients, ListedClient{fields["id"], fields["addr"], fields["name"], fields["flags"], fields["cmd"], age, database})
	}
	return clients
}
