package fence

import "strconv"

// Copies of hot keys live in a database that clients may use too, and no count of keys may show them.

// CopiesKey is in a database for as long as copies may be. Only then does counting its keys need a look at their names.
const CopiesKey = ReservedPrefix + "copies"

// MEMORY USAGE, unlike EXISTS, leaves the server's count of misses alone.
const withCopies = `redis.call('SELECT', ARGV[1])
local copies = redis.call('MEMORY', 'USAGE', '` + CopiesKey + `') and redis.call('KEYS', '*` + ReservedPrefix + `cop[iy]*')
`

// CountKeys returns the command that is DBSIZE for a database, but for the copies in it.
func CountKeys(database int) []string {
	// DBSIZE would count the copies that have just expired, which KEYS leaves out.
	return []string{"EVAL", withCopies + `return copies and #redis.call('KEYS', '*') - #copies or redis.call('DBSIZE')`, "0", strconv.Itoa(database)}
}

// DrawKey returns the command that is RANDOMKEY for a database, but never gives a copy.
func DrawKey(database int) []string {
	return []string{"EVAL", withCopies + `for _ = 0, 20 * #(copies or {}) do
	local key = redis.call('RANDOMKEY')
	if not key or not key:find('` + ReservedPrefix + `', 1, true) then return key end
end`, "0", strconv.Itoa(database)}
}

// DropCopies returns the command that deletes the copies in a database. A read that misses one goes to the original.
func DropCopies(database int) []string {
	return []string{"EVAL", withCopies + `for _, key in ipairs(copies or {}) do redis.call('UNLINK', key) end`, "0", strconv.Itoa(database)}
}
