package settings

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"keyway/backend/internal/keyspace"
)

// sentence is an error that Redis words as a sentence, and clients see as it is.
type sentence string

func (s sentence) Error() string { return string(s) }

// Notifications says which keyspace events are published, and on which channels.
type Notifications struct {
	Classes keyspace.Class
	// ByKey is the __keyspace@ channels, and ByEvent the __keyevent@ channels.
	ByKey, ByEvent bool
}

const (
	// classLetters has the letter for each bit of keyspace.Class.
	classLetters = "g$lshzxetdmn"
	// commonClasses is what the letter A stands for.
	commonClasses = keyspace.Missed - 1
)

func (n *Notifications) String() string {
	var letters []byte
	if n.Classes&commonClasses == commonClasses {
		letters = append(letters, 'A')
	} else {
		for bit, letter := range []byte(classLetters) {
			if n.Classes&^keyspace.Missed&(1<<bit) != 0 {
				letters = append(letters, letter)
			}
		}
	}
	if n.ByKey {
		letters = append(letters, 'K')
	}
	if n.ByEvent {
		letters = append(letters, 'E')
	}
	if n.Classes&keyspace.Missed != 0 {
		letters = append(letters, 'm')
	}
	return string(letters)
}

// Set implements [Value].
func (n *Notifications) Set(letters string) error {
	var parsed Notifications
	for _, letter := range []byte(letters) {
		switch bit := strings.IndexByte(classLetters, letter); {
		case bit >= 0:
			parsed.Classes |= 1 << bit
		case letter == 'A':
			parsed.Classes |= commonClasses
		case letter == 'K':
			parsed.ByKey = true
		case letter == 'E':
			parsed.ByEvent = true
		default:
			return sentence("Invalid event class character. Use 'Ag$lshzxeKEtmdn'.")
		}
	}
	*n = parsed
	return nil
}

// OutputLimit closes a client whose unread replies reach HardBytes, or stay at
// SoftBytes for longer than SoftSeconds. A size of 0 is no limit.
type OutputLimit struct{ HardBytes, SoftBytes, SoftSeconds int64 }

// OutputLimits holds the limit for each class of client.
type OutputLimits struct{ Normal, Replica, PubSub OutputLimit }

func (l OutputLimit) String() string {
	return fmt.Sprintf("%d %d %d", l.HardBytes, l.SoftBytes, l.SoftSeconds)
}

func (l *OutputLimits) String() string {
	return fmt.Sprintf("normal %v slave %v pubsub %v", l.Normal, l.Replica, l.PubSub)
}

// Set implements [Value]. Classes that text does not name keep their limits.
func (l *OutputLimits) Set(text string) error {
	const wordsPerClass = 4
	words := strings.Fields(text)
	if len(words) == 0 || len(words)%wordsPerClass != 0 {
		return sentence("Wrong number of arguments in buffer limit configuration.")
	}
	parsed := *l
	classes := map[string]*OutputLimit{"normal": &parsed.Normal, "replica": &parsed.Replica, "slave": &parsed.Replica, "pubsub": &parsed.PubSub}
	for group := range slices.Chunk(words, wordsPerClass) {
		limit := classes[strings.ToLower(group[0])]
		if limit == nil {
			return sentence("Invalid client class specified in buffer limit configuration.")
		}
		hard, hardOK := parseSize(group[1])
		soft, softOK := parseSize(group[2])
		seconds, err := strconv.ParseUint(group[3], 10, 31)
		if !hardOK || !softOK || err != nil {
			return sentence("Error in hard, soft or soft_seconds setting in buffer limit configuration.")
		}
		*limit = OutputLimit{hard, soft, int64(seconds)}
	}
	*l = parsed
	return nil
}

// IsPassed also keeps in overSoftLimitAt the time since which the soft limit has been passed.
func (l OutputLimit) IsPassed(unsentBytes int64, overSoftLimitAt *time.Duration, now time.Duration) bool {
	if l.SoftBytes == 0 || unsentBytes < l.SoftBytes {
		*overSoftLimitAt = 0
	} else if *overSoftLimitAt == 0 {
		*overSoftLimitAt = now
	}
	return l.HardBytes > 0 && unsentBytes >= l.HardBytes ||
		*overSoftLimitAt > 0 && now-*overSoftLimitAt > time.Duration(l.SoftSeconds)*time.Second
}
