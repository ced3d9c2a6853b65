package failover_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"keyway/conf"
	"keyway/internal/control/failover"
	"keyway/internal/control/state"
)

// server is a replica as the record and its report have it.
type server struct {
	replicaState state.ReplicaState
	failover.Report
}

type trait func(*server)

// replica follows the primary p:1 up to an offset.
func replica(offset int64, traits ...trait) server {
	s := server{state.Attached, failover.Report{RunID: "r", Follows: "p:1", Priority: 100, History: "h", Offset: offset}}
	for _, apply := range traits {
		apply(&s)
	}
	return s
}

func priority(value int64) trait         { return func(s *server) { s.Priority = value } }
func stands(as state.ReplicaState) trait { return func(s *server) { s.replicaState = as } }
func following(address string) trait     { return func(s *server) { s.Follows = address } }
func silent(s *server)                   { s.Report = failover.Report{Problem: errors.New("silent")} }
func empty(s *server)                    { s.Empty = true }
func loading(s *server)                  { s.Loading = true }
func unproven(s *server)                 { s.Unproven = true }
func linked(s *server)                   { s.Linked = true }
func foreign(s *server)                  { s.History, s.Follows = "other", "" }
func promoted(s *server)                 { s.History, s.Former, s.Branch, s.Follows = "next", "h", s.Offset, "" }
func saved(s *server)                    { s.Saved = failover.Position{History: s.History, Offset: s.Offset} }
func restarted(s *server)                { s.RunID, s.History = "again", "anew" }

func primary(traits ...trait) server {
	return replica(100, append([]trait{following(""), func(s *server) { s.RunID = "p" }}, traits...)...)
}

func surveyOf(first server, replicas ...server) failover.Survey {
	s := failover.Survey{Group: state.Group{RunID: "p", History: "h", Floor: 10}, Address: "p:1", Primary: first.Report}
	for i, r := range replicas {
		s.Replicas, s.Reports = append(s.Replicas, state.Replica{Address: fmt.Sprint("r:", i), State: r.replicaState}), append(s.Reports, r.Report)
	}
	return s
}

func TestTheChoiceOfAnHeir(t *testing.T) {
	lost, blank := primary(silent), primary(restarted, empty)
	for name, c := range map[string]struct {
		survey failover.Survey
		// Each is a candidate's index, or a part of the refusal.
		plain, confirmed string
	}{
		"by offset":                  {surveyOf(lost, replica(50), replica(60)), "1", "1"},
		"by priority":                {surveyOf(lost, replica(50, priority(1)), replica(60)), "0", "1"},
		"by priority among equals":   {surveyOf(lost, replica(60), replica(60, priority(1))), "1", "1"},
		"never priority 0":           {surveyOf(lost, replica(50), replica(60, priority(0))), "0", "priority is 0"},
		"a lapsed one":               {surveyOf(lost, replica(50, stands(state.Lapsed))), "out of step", "0"},
		"a restart from an old file": {surveyOf(lost, replica(50, promoted), replica(60, priority(200))), "1", "1"},
		"the same, as a replica":     {surveyOf(lost, replica(50, priority(1), unproven), replica(60)), "1", "1"},
		"one is loading":             {surveyOf(lost, replica(50), replica(0, loading)), "0", "r:1 is loading"},
		"never one below the floor":  {surveyOf(lost, replica(9)), "no replica", "no replica"},
		"never other data":           {surveyOf(lost, replica(500, foreign)), "no replica", "no replica"},
		"one is silent":              {surveyOf(lost, replica(50), replica(0, silent)), "0", "r:1 does not answer"},
		"a former primary is silent": {surveyOf(lost, replica(50), replica(0, silent, stands(state.Detached))), "0", "0"},
		"after a crash midway":       {surveyOf(lost, replica(60, priority(1)), replica(60, promoted)), "1", "1"},
		"an empty restart":           {surveyOf(blank, replica(50)), "0", "0"},
		"and a replica's restart":    {surveyOf(blank, replica(0, restarted)), "0", "0"},
		"and a silent replica":       {surveyOf(blank, replica(0, silent)), "may have the data", "does not answer"},
		"and somebody else's data":   {surveyOf(blank, replica(0, foreign, stands(state.Listed))), "-1", "-1"},
		"and nothing to save":        {surveyOf(blank, replica(0, restarted, empty)), "-1", "-1"},
		"all restart with data":      {surveyOf(primary(restarted), replica(0, restarted)), "-1", "-1"},
		"a primary demoted by hand":  {surveyOf(primary(following("r:1")), replica(100), replica(100, promoted)), "1", "1"},
	} {
		for mode, want := range map[conf.AckMode]string{conf.AckPrimary: c.plain, conf.AckReplica: c.confirmed} {
			if candidate, err := c.survey.Choose(conf.WriteAck{Mode: mode}); err == nil && fmt.Sprint(candidate) != want || err != nil && (len(want) < 3 || !strings.Contains(err.Error(), want)) {
				t.Errorf("%s, write_ack %v: got %d, %v; want %s", name, mode, candidate, err, want)
			}
		}
	}
}

func TestServersNeverSeenInOrderAreFollowedButNotChanged(t *testing.T) {
	listed := stands(state.Listed)
	for want, s := range map[string]failover.Survey{
		"1 <nil>":             surveyOf(primary(following("r:1"), linked), replica(100, listed), replica(100, listed, following(""))),
		"0 it has never been": surveyOf(primary(following("elsewhere:1"), linked), replica(100, listed)),
	} {
		s.RunID, s.History = "", ""
		if got := fmt.Sprint(s.Choose(conf.WriteAck{})); !strings.HasPrefix(got, want) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestMendingPointsOnlyWhatIsTheShards(t *testing.T) {
	listed, detached := stands(state.Listed), stands(state.Detached)
	for name, c := range map[string]struct {
		server
		after       state.ReplicaState
		misdirected bool
	}{
		"a follower":               {replica(1, listed), state.Attached, false},
		"by another address":       {replica(1, linked, following("alias:1")), state.Attached, false},
		"an empty server":          {replica(0, listed, foreign, empty), state.Attached, true},
		"a server with other data": {replica(0, listed, foreign), state.Listed, false},
		"the primary's other name": {primary(listed, empty), state.Listed, false},
		"a former primary":         {replica(0, detached, foreign), state.Detached, false},
		"one whose data is saved":  {replica(0, detached, foreign, saved), state.Attached, true},
		"one that is away":         {replica(0, detached, silent), state.Detached, false},
		"one left detached":        {replica(1, following("127.0.0.1:0")), state.Attached, true},
	} {
		if group, misdirected := surveyOf(primary(), c.server).Reconcile(); group.Replicas[0].State != c.after || len(misdirected) > 0 != c.misdirected {
			t.Errorf("%s is %s, and misdirected are %v", name, group.Replicas[0].State, misdirected)
		}
	}
}

func TestOnlyAMajorityAgreesOnThePresentPrimary(t *testing.T) {
	present, former := state.Server{Name: "a", Address: "p:1"}, state.Server{Name: "a", Address: "o:1"}
	for _, c := range []struct {
		down  []state.Server
		least int
		want  bool
	}{
		{[]state.Server{present}, 0, true}, {[]state.Server{present}, 2, false}, {[]state.Server{present, {}}, 0, false},
		{[]state.Server{present, former, {}}, 1, false}, {[]state.Server{{}, present, present}, 0, true},
	} {
		var members []state.Member
		for _, server := range c.down {
			members = append(members, state.Member{Down: []state.Server{server}})
		}
		if got, _ := failover.Agreed(members, present, c.least); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestALaterTermShutsOutAnEarlierOnesSuccession(t *testing.T) {
	s := surveyOf(primary(silent), replica(50), replica(0, silent))
	r := state.Record{Serial: 7, Addresses: map[string]string{"a": s.Address}, Job: &state.Job{Owner: "x", Term: 3, Move: &state.Move{}}}
	r.SetGroup("a", s.Group)
	candidate, event := replica(50, promoted).Report, state.Event{Kind: state.Failover, Shard: "a"}
	if err := s.Claim(&r, "a", s.Group); err != nil {
		t.Fatal(err)
	}
	if _, err := s.StorePrimary(&r, 0, candidate, event); !errors.Is(err, failover.ErrOvertaken) {
		t.Fatalf("the earlier term got %v", err)
	}
	s.Term = 7
	if _, err := s.StorePrimary(&r, 0, candidate, event); err != nil {
		t.Fatal(err)
	}
	want := state.Group{RunID: "r", History: "next", Floor: 50, Term: 7, Replicas: []state.Replica{{Address: "p:1", State: state.Detached}, {Address: "r:1", State: state.Detached}}}
	if r.Addresses["a"] != "r:0" || !failover.Same(r.Groups["a"], want) || r.Job.Term != 0 {
		t.Errorf("the record is %+v, with the job %+v", r, r.Job)
	}
}

func TestASwitchoverStillCountsOnAReplicaThatItCannotReach(t *testing.T) {
	s := surveyOf(primary(), replica(100), replica(0, silent))
	r := state.Record{Addresses: map[string]string{"a": s.Address}}
	r.SetGroup("a", s.Group)
	next, err := s.StorePrimary(&r, 0, replica(100, promoted).Report, state.Event{Kind: state.Switchover, Shard: "a"})
	if err != nil || next.Replicas[1].State != state.Attached {
		t.Errorf("got %+v, %v", next.Group, err)
	}
}

// A confirmed write is on some replica that is not detached, so none of those may be
// silent or further than the candidate.
func TestAnHeirHasEveryConfirmedWrite(t *testing.T) {
	random, chosen := rand.New(rand.NewPCG(1, 2)), 0
	traits := []trait{priority(0), priority(1), stands(state.Lapsed), stands(state.Listed), stands(state.Detached), silent, foreign, restarted}
	for range 20_000 {
		replicas := make([]server, 1+random.IntN(4))
		for i := range replicas {
			replicas[i] = replica(10+random.Int64N(4), slices.DeleteFunc(slices.Clone(traits), func(trait) bool { return random.IntN(10) > 0 })...)
		}
		candidate, err := surveyOf(primary(silent), replicas...).Choose(conf.WriteAck{Mode: conf.AckReplica})
		if err != nil {
			continue
		}
		chosen++
		for _, r := range replicas {
			if r.replicaState != state.Detached && !r.Answered() || r.Reach("h") > replicas[candidate].Offset || replicas[candidate].History != "h" {
				t.Fatalf("%d was chosen among %+v", candidate, replicas)
			}
		}
	}
	if chosen < 5000 {
		t.Errorf("only %d surveys had a candidate", chosen)
	}
}
