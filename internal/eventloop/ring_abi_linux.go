package eventloop

// The part of the kernel's io_uring interface that a ring uses, from io_uring_setup(2) and
// io_uring_enter(2). golang.org/x/sys has only the numbers of the system calls.

const (
	setupSubmitAll = 1 << 7 // IORING_SETUP_SUBMIT_ALL, since Linux 5.18
	enterGetEvents = 1 << 0 // IORING_ENTER_GETEVENTS

	queuesOffset      = 0          // IORING_OFF_SQ_RING, which since Linux 5.4 maps both queues
	submissionsOffset = 0x10000000 // IORING_OFF_SQES
)

type opcode uint8

const (
	opSend    opcode = 26 // IORING_OP_SEND
	opReceive opcode = 27 // IORING_OP_RECV
)

// ringParameters is struct io_uring_params. The kernel fills in all but the flags.
type ringParameters struct {
	submissionEntries, completionEntries uint32
	flags                                uint32
	_                                    [7]uint32
	// These are offsets into the queues' mapping.
	submissions struct {
		head, tail uint32
		_          [4]uint32
		order      uint32
		_          [3]uint32
	}
	completions struct {
		head, tail uint32
		_          [3]uint32
		entries    uint32
		_          [4]uint32
	}
}

// submission is struct io_uring_sqe.
type submission struct {
	opcode       opcode
	_            [3]uint8
	fd           int32
	_            uint64
	address      uint64
	length       uint32
	messageFlags uint32
	tag          uint64
	_            [3]uint64
}

// completion is struct io_uring_cqe.
type completion struct {
	tag    uint64
	result int32 // a count of bytes, or an errno negated
	_      uint32
}
