package balance

// tournament tracks which of a fixed set of players has the highest score.
type tournament struct {
	// winners is a binary tree with its root at 1 and the players in its second half.
	winners []int
	score   func(player int) float64
}

func newTournament(players int, score func(player int) float64) *tournament {
	t := &tournament{winners: make([]int, 2*players), score: score}
	for player := range players {
		t.winners[players+player] = player
	}
	for match := players - 1; match > 0; match-- {
		t.play(match)
	}
	return t
}

func (t *tournament) winner() int { return t.winners[1] }

// replay must follow every change of a player's score.
func (t *tournament) replay(player int) {
	for match := (len(t.winners)/2 + player) / 2; match > 0; match /= 2 {
		t.play(match)
	}
}

func (t *tournament) play(match int) {
	left, right := t.winners[2*match], t.winners[2*match+1]
	if t.winners[match] = left; t.score(right) > t.score(left) {
		t.winners[match] = right
	}
}
