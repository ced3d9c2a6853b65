package testkit

import (
	"net"
	"testing"
)

func TestAPortIsFreeAtOnceThoughAChildHoldsItsSocket(t *testing.T) {
	listener, err := net.Listen("tcp", FreeAddress(t))
	if err != nil {
		t.Fatal(err)
	}
	inherited, err := listener.(*net.TCPListener).File()
	if err != nil {
		t.Fatal(err)
	}
	defer inherited.Close()
	stopListening(listener)
	next, err := net.Listen("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	next.Close()
}
