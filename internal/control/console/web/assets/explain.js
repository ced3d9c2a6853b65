// The proxy's reasons quote the errors of Go's network library, which are written for programmers.

const PLAINER = [
  [/\bdial \w+: lookup (\S+?)(?: on \S+)?: no such host/g, "the name $1 is not known"],
  [/\bdial \w+: lookup (\S+?)(?: on \S+)?: [^;]*/g, "the name $1 cannot be looked up"],
  [/\bdial \w+ (\S+): connect: (?:connection refused|no such file or directory)/g, "nothing listens at $1"],
  [/\b(?:dial|read|write) \w+ (?:\S*->)?(\S+): (?:i\/o timeout|\w+: connection timed out)/g, "$1 does not answer in time"],
  [/\bdial \w+ (\S+): connect: /g, "$1 cannot be reached: "],
  [/\b(?:read|write) \w+ \S*->(\S+): (?:\w+: )?(?:connection reset by peer|broken pipe|use of closed network connection)/g, "the connection to $1 was lost"],
  [/(?<=^|: )(?:unexpected )?EOF(?=$|;)/g, "the server has closed the connection"],
  [/\brpc error: code = \w+ desc = /g, ""],
  [/\bcontext deadline exceeded/g, "no answer came in time"],
  [/\bcontext canceled/g, "it was interrupted"],
];

// explain puts those errors in an operator's words, and leaves the rest of a reason as it is.
export const explain = (reason) => PLAINER.reduce((text, [pattern, plain]) => text.replace(pattern, plain), reason);
