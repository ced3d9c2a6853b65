// Package handover passes open files from a running program to its successor:
//
//	predecessor                    successor
//	Start: files, then begin  -->  Inherit
//	                          <--  Report: ready, or why not
//	Pass: one for each client -->  Receive, until the predecessor exits
//
// The two may be different releases, so the messages are a format with a version.
package handover

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	version = 1
	// variable tells a successor that predecessorFD, the first of a command's extra
	// files, leads to its predecessor.
	variable      = "_KEYWAY_PREDECESSOR"
	predecessorFD = 3

	maxMessageBytes = 64 << 20
)

// message is JSON after its length in four bytes, which carry its file if it has one.
type message struct {
	// Name is that of a file, and Version follows the last of those.
	Name    string `json:"name,omitempty"`
	Version int    `json:"version,omitempty"`
	// Problem is empty in the report of a successor that serves.
	Problem string          `json:"problem,omitempty"`
	Client  json.RawMessage `json:"client,omitempty"`
}

// Peer is the other process. One goroutine may use it at a time, but for Close.
type Peer struct {
	conn *net.UnixConn
	// PID is set for a successor.
	PID int
}

func peerOn(file *os.File) (*Peer, error) {
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	return &Peer{conn: conn.(*net.UnixConn)}, nil
}

// Close ends the conversation.
func (p *Peer) Close() { p.conn.Close() }

// Pair returns the two ends of a socket, one for this process and one to pass on.
func Pair() (ours *net.UnixConn, theirs *os.File, err error) {
	syscall.ForkLock.RLock()
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err == nil {
		unix.CloseOnExec(pair[0])
		unix.CloseOnExec(pair[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	theirs = os.NewFile(uintptr(pair[1]), "predecessor")
	p, err := peerOn(os.NewFile(uintptr(pair[0]), "successor"))
	if err != nil {
		theirs.Close()
		return nil, nil, err
	}
	return p.conn, theirs, nil
}

// Start runs the program that is now at this one's path, with the same arguments and
// these files, and returns once it serves. Otherwise it is gone when Start returns.
func Start(ctx context.Context, files map[string]*os.File) (*Peer, error) {
	ours, theirs, err := Pair()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	p := &Peer{conn: ours}
	cmd := exec.Command(os.Args[0], os.Args[1:]...)
	cmd.Stdout, cmd.Stderr, cmd.ExtraFiles, cmd.Env = os.Stdout, os.Stderr, []*os.File{theirs}, append(os.Environ(), variable+"=1")
	if err := cmd.Start(); err != nil {
		p.Close()
		return nil, err
	}
	theirs.Close()
	p.PID = cmd.Process.Pid
	stop := context.AfterFunc(ctx, p.Close)
	if err = p.introduce(files); !stop() {
		err = context.Cause(ctx)
	}
	if err != nil {
		p.Close()
		_ = cmd.Process.Kill() // It may have exited.
		_ = cmd.Wait()
		return nil, err
	}
	return p, nil
}

func (p *Peer) introduce(files map[string]*os.File) (err error) {
	for name, file := range files {
		err = errors.Join(err, p.send(message{Name: name}, file))
	}
	err = errors.Join(err, p.send(message{Version: version}, nil))
	switch report, _, failure := p.receive(); {
	case failure != nil:
		return errors.New("it has ended without a word; its log may say why")
	case report.Problem != "":
		return errors.New(report.Problem)
	}
	return err
}

// Inherit returns the predecessor and its files, or nil if this process has none.
func Inherit() (*Peer, map[string]*os.File, error) {
	if os.Getenv(variable) == "" {
		return nil, nil, nil
	}
	os.Unsetenv(variable)
	return inherit(os.NewFile(predecessorFD, "predecessor"))
}

func inherit(socket *os.File) (*Peer, map[string]*os.File, error) {
	p, err := peerOn(socket)
	for files := map[string]*os.File{}; err == nil; {
		var m message
		var file *os.File
		switch m, file, err = p.receive(); {
		case file != nil:
			files[m.Name] = file
		case m.Version > version:
			err = fmt.Errorf("it hands over in format %d, and this release reads up to %d; restart instead", m.Version, version)
			p.Report(err)
		case err == nil:
			return p, files, nil
		}
	}
	return nil, nil, fmt.Errorf("taking over from the running proxy: %w", err)
}

// Report tells the predecessor that this process serves, or why it cannot.
func (p *Peer) Report(failure error) {
	var report message
	if failure != nil {
		report.Problem = failure.Error()
	}
	_ = p.send(report, nil) // Without a predecessor, there is only more reason to serve.
}

// Pass gives the successor a connection, and what it must know about that.
func Pass[Client any](to *Peer, client Client, file *os.File) error {
	encoded, err := json.Marshal(client)
	if err != nil {
		return err
	}
	return to.send(message{Client: encoded}, file)
}

// Receive returns the next connection, or [io.EOF] once the predecessor has passed its last.
// The file is nil if this process has run out of descriptors.
func Receive[Client any](from *Peer) (client Client, file *os.File, err error) {
	m, file, err := from.receive()
	if err == nil {
		err = json.Unmarshal(m.Client, &client)
	}
	return client, file, err
}

func (p *Peer) send(m message, file *os.File) error {
	body, err := json.Marshal(m)
	if err != nil {
		return err
	}
	var rights []byte
	if file != nil {
		raw, err := file.SyscallConn()
		if err == nil {
			err = raw.Control(func(fd uintptr) { rights = unix.UnixRights(int(fd)) })
		}
		if err != nil {
			return err
		}
	}
	if _, _, err := p.conn.WriteMsgUnix(binary.BigEndian.AppendUint32(nil, uint32(len(body))), rights, nil); err != nil {
		return err
	}
	_, err = p.conn.Write(body)
	return err
}

func (p *Peer) receive() (m message, file *os.File, err error) {
	header, rights := make([]byte, 4), make([]byte, unix.CmsgSpace(4))
	read, rightsRead, _, _, err := p.conn.ReadMsgUnix(header, rights)
	if err == nil {
		_, err = io.ReadFull(p.conn, header[read:])
	}
	if err != nil {
		return m, nil, err
	}
	if controls, _ := unix.ParseSocketControlMessage(rights[:rightsRead]); len(controls) == 1 {
		if fds, _ := unix.ParseUnixRights(&controls[0]); len(fds) == 1 {
			file = os.NewFile(uintptr(fds[0]), "inherited")
		}
	}
	body := make([]byte, min(binary.BigEndian.Uint32(header), maxMessageBytes))
	if _, err = io.ReadFull(p.conn, body); err == nil {
		err = json.Unmarshal(body, &m)
	}
	return m, file, err
}
