// Package outcome says what has become of a command: it has a reply, or it has failed and
// was not applied, may have been, or was redirected. A script can return any text, so the
// proxy decides by these types and never by the words of its own errors.
package outcome

import (
	"bytes"
	"errors"
	"fmt"

	"keyway/internal/redis/cluster"
	"keyway/internal/redis/resp"
)

// Effect is what a client may assume about a write that has failed.
type Effect uint8

// The effects. A failed read has none.
const (
	NoEffect Effect = iota
	NotApplied
	MaybeApplied
	PartlyApplied
)

var endings = [...]string{
	NotApplied:    "; the command was not applied",
	MaybeApplied:  "; the command may have been applied",
	PartlyApplied: "; the command may have been applied in part",
}

// Failure is an error that one Redis would not have given. A nil Failure answers no to every question.
type Failure struct {
	Text   string // without the ending that Effect gives it
	Effect Effect
	// Cause is why a shard did not answer, if that is the failure.
	Cause error
}

func (f *Failure) Error() string { return f.Text + endings[f.Effect] }

// Unanswered reports whether a shard did not answer.
func (f *Failure) Unanswered() bool { return f != nil && f.Cause != nil }

// Because reports whether a shard did not answer for a certain cause.
func (f *Failure) Because(cause error) bool { return f != nil && errors.Is(f.Cause, cause) }

// MayHaveApplied reports whether the write may have happened all the same.
func (f *Failure) MayHaveApplied() bool { return f != nil && f.Effect >= MaybeApplied }

// Redirect returns how a cluster's node refused the command, or nil.
func (f *Failure) Redirect() *Redirect {
	if f == nil {
		return nil
	}
	redirect, _ := errors.AsType[*Redirect](f.Cause)
	return redirect
}

// Redirect is the cause of a failure that a cluster's node has certainly not run.
type Redirect struct {
	cluster.Refusal
	Text string // the node's
}

func (*Redirect) Error() string { return "the key's slot is changing hands" }

// Reply is what a client gets for a command. Raw is an error if Failure is set.
type Reply struct {
	Raw     []byte
	Failure *Failure
}

// OK is the reply of that name.
var OK = Of([]byte("+OK\r\n"))

// Of wraps an encoded reply.
func Of(raw []byte) Reply { return Reply{Raw: raw} }

// Int is an integer reply.
func Int[T int | int64](value T) Reply { return Of(resp.AppendInt(nil, int64(value))) }

// Error is the reply with an error's text, which begins with its code.
func Error(err error) Reply {
	failure, _ := errors.AsType[*Failure](err)
	return Reply{resp.AppendError(nil, err.Error()), failure}
}

// Errorf is an error reply that one Redis might give too.
func Errorf(format string, args ...any) Reply {
	return Of(resp.AppendError(nil, fmt.Sprintf(format, args...)))
}

// Failed is the reply to a command that the proxy could not carry out.
func Failed(text string, effect Effect) Reply { return Error(&Failure{Text: text, Effect: effect}) }

// Unavailable is the reply to a command that its shard did not answer.
func Unavailable(shard string, cause error, effect Effect) Reply {
	return Error(&Failure{fmt.Sprintf("ERR shard %s is unavailable: %v", shard, cause), effect, cause})
}

// IsError reports whether the reply is an error, of a shard or of the proxy.
func (r Reply) IsError() bool { return len(r.Raw) > 0 && resp.IsError(r.Raw) }

// IsNull reports whether the reply is a null of either protocol.
func (r Reply) IsNull() bool {
	return string(r.Raw) == "*-1\r\n" || string(r.Raw) == "$-1\r\n" || string(r.Raw) == "_\r\n"
}

// HasCode reports whether the reply is an error of Redis's with a code, such as OOM.
func (r Reply) HasCode(code string) bool {
	return r.IsError() && bytes.HasPrefix(r.Raw[1:], []byte(code))
}

const abortedStart = "-EXECABORT Transaction discarded because of: "

// Abort is EXEC's reply after a shard has refused a part of the transaction.
func Abort(refusal []byte) []byte { return append([]byte(abortedStart), refusal[1:]...) }

// Aborted returns the refusal that a shard's reply to EXEC names, if it names one.
func (r Reply) Aborted() (refusal Reply, aborted bool) {
	if text, aborted := bytes.CutPrefix(r.Raw, []byte(abortedStart)); aborted {
		return Of(append([]byte{byte(resp.KindError)}, text...)), true
	}
	return r, false
}

// Clone returns a reply that owns its bytes.
func (r Reply) Clone() Reply { return Reply{bytes.Clone(r.Raw), r.Failure} }

// With turns the error of one step into that of the whole command.
func (r Reply) With(effect Effect) Reply {
	if r.Failure == nil {
		return Failed(r.Decode().String(), effect)
	}
	return Error(&Failure{r.Failure.Text, effect, r.Failure.Cause})
}

// BeforeWriting passes on the reply to a read that a write began with.
func (r Reply) BeforeWriting() Reply {
	if r.Failure.Unanswered() {
		return r.With(NotApplied)
	}
	return r
}

// Decode returns a value that refers to the reply's bytes.
func (r Reply) Decode() Value {
	value, err := resp.Decode(r.Raw)
	if err != nil {
		return Errorf("ERR %v", err).Decode()
	}
	return Value{value, r.Failure}
}

// Value is a decoded [Reply].
type Value struct {
	resp.Value
	Failure *Failure
}

// Reply undoes [Reply.Decode].
func (v Value) Reply() Reply { return Reply{v.Raw, v.Failure} }

// Succeeded reports whether the value is no error.
func (v Value) Succeeded() bool { return v.Err() == nil }
