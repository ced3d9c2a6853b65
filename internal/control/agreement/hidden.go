package agreement

import (
	"bytes"
	"crypto/ecdh"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"

	"keyway/conf"
)

// A hash of a password would let whoever sees it try guesses at leisure. So hidden settings
// go through the Diffie-Hellman test of equality. With H a hash onto X25519's points, and
// a and b random and used once:
//
//	question  a·H(x)
//	answer    b·a·H(x) and b·H(y)
//	verdict   x = y if a·b·H(y) is the answer's first part
//
// The asker learns whether one value is right, as it would from AUTH. Nobody can try
// another without asking again.

// Question has each hidden setting, blinded.
type Question map[string][]byte

// Answer has an entry for each setting of the question that the other proxy knows too.
type Answer map[string]Blinded

// Blinded is the asker's value and the other proxy's own, under the latter's random number.
type Blinded struct {
	Asked []byte `json:"asked"`
	Own   []byte `json:"own"`
}

// Ask returns a question for one other proxy, and the function that reads its answer.
func Ask(pool conf.Pool) (Question, func(Answer) []Difference) {
	a, question := newBlinder(), Question{}
	for name := range hidden {
		question[name] = a.blind(pointOf(name, pool))
	}
	return question, func(answer Answer) (found []Difference) {
		for _, name := range slices.Sorted(maps.Keys(hidden)) {
			if theirs, known := answer[name]; known && (len(theirs.Asked) == 0 || !bytes.Equal(a.blind(theirs.Own), theirs.Asked)) {
				found = append(found, Difference{Setting: name})
			}
		}
		return found
	}
}

// Answer lets the asker compare its settings with a pool's.
func (q Question) Answer(pool conf.Pool) Answer {
	b, answer := newBlinder(), Answer{}
	for name := range hidden {
		if asked, known := q[name]; known {
			answer[name] = Blinded{Asked: b.blind(asked), Own: b.blind(pointOf(name, pool))}
		}
	}
	return answer
}

// pointOf needs no mapping, since X25519 takes any 32 bytes for a point.
func pointOf(name string, pool conf.Pool) []byte {
	digest := sha256.Sum256(fmt.Appendf(nil, "keyway setting %s %s", name, hidden[name](pool)))
	return digest[:]
}

type blinder struct{ key *ecdh.PrivateKey }

func newBlinder() blinder {
	key, _ := ecdh.X25519().GenerateKey(rand.Reader) // The system's randomness does not fail.
	return blinder{key}
}

// blind returns nil for what is no usable point.
func (b blinder) blind(point []byte) []byte {
	public, err := ecdh.X25519().NewPublicKey(point)
	if err != nil {
		return nil
	}
	product, _ := b.key.ECDH(public)
	return product
}
