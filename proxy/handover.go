package proxy

// portable reports whether another process could go on with the client between two commands.
func (c *client) portable() bool { return false }
