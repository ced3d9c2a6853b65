package acl

import (
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"strings"

	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
)

// AppendReply appends the reply to ACL WHOAMI, USERS, LIST, GETUSER, CAT, GENPASS or
// DRYRUN, which caller has been allowed to send.
func (us *Users) AppendReply(dst []byte, protocol resp.Protocol, caller *User, spec *command.Spec, args [][]byte) []byte {
	switch spec.Name {
	case "acl|whoami":
		return resp.AppendBulkString(dst, caller.name)
	case "acl|users":
		return appendList(dst, us.names())
	case "acl|list":
		lines := us.names()
		for i, name := range lines {
			lines[i] = us.byName[name].String()
		}
		return appendList(dst, lines)
	case "acl|getuser":
		if u := us.byName[string(args[2])]; u != nil {
			return u.appendFields(dst, protocol)
		}
		return resp.AppendNull(dst, protocol)
	case "acl|cat":
		return appendCategory(dst, spec, args)
	case "acl|genpass":
		return appendPassword(dst, spec, args)
	case "acl|dryrun":
		return us.appendDryRun(dst, args[2], args[3:])
	}
	return resp.AppendError(dst, command.Unknown(args).Error())
}

func appendList(dst []byte, texts []string) []byte {
	return appendTexts(resp.AppendArrayHeader(dst, len(texts)), texts...)
}

func appendTexts(dst []byte, texts ...string) []byte {
	for _, text := range texts {
		dst = resp.AppendBulkString(dst, text)
	}
	return dst
}

const selectorFields = 3

func (u *User) appendFields(dst []byte, protocol resp.Protocol) []byte {
	dst = appendTexts(resp.AppendMapHeader(dst, protocol, 3+selectorFields), "flags")
	dst = appendTexts(resp.AppendSetHeader(dst, protocol, len(u.flags())), u.flags()...)
	dst = appendList(appendTexts(dst, "passwords"), nil)
	dst = appendTexts(u.selectors[0].appendFields(dst), "selectors")
	dst = resp.AppendArrayHeader(dst, len(u.selectors)-1)
	for _, s := range u.selectors[1:] {
		dst = s.appendFields(resp.AppendMapHeader(dst, protocol, selectorFields))
	}
	return dst
}

func (s *selector) appendFields(dst []byte) []byte {
	return appendTexts(dst, "commands", strings.Join(s.commandRules(), " "),
		"keys", strings.Join(s.keyRules(), " "), "channels", strings.Join(s.channelRules(), " "))
}

func appendCategory(dst []byte, spec *command.Spec, args [][]byte) []byte {
	switch {
	case len(args) == 2:
		return appendList(dst, command.AllCategories.Names())
	case len(args) > 3:
		return resp.AppendError(dst, command.BadSubcommand(spec, args).Error())
	}
	category := command.CategoryNamed(strings.ToLower(string(args[2])))
	if category == 0 {
		return resp.AppendError(dst, fmt.Sprintf("ERR Unknown category '%.128s'", args[2]))
	}
	var names []string
	for member := range command.All() {
		if member.Categories&category != 0 {
			names = append(names, member.Name)
		}
	}
	return appendList(dst, names)
}

func appendPassword(dst []byte, spec *command.Spec, args [][]byte) []byte {
	const defaultBits, maxBits, bitsPerDigit = 256, 4096, 4
	bits, isNumber := int64(defaultBits), true
	if len(args) > 2 {
		bits, isNumber = resp.ParseInt(args[2])
	}
	switch {
	case len(args) > 3:
		return resp.AppendError(dst, command.BadSubcommand(spec, args).Error())
	case !isNumber:
		return resp.AppendError(dst, command.ErrNotInteger.Error())
	case bits < 1 || bits > maxBits:
		return resp.AppendError(dst, fmt.Sprintf("ERR ACL GENPASS argument must be the number of bits for the output password, a positive number up to %d", maxBits))
	}
	digits := (bits + bitsPerDigit - 1) / bitsPerDigit
	random := make([]byte, (digits+1)/2)
	rand.Read(random)
	return resp.AppendBulkString(dst, hex.EncodeToString(random)[:digits])
}

// appendDryRun knows only the commands of the table. Like Redis it passes over SORT's patterns.
func (us *Users) appendDryRun(dst, name []byte, args [][]byte) []byte {
	u := us.byName[string(name)]
	spec, err := command.Resolve(args)
	switch {
	case u == nil:
		return resp.AppendError(dst, fmt.Sprintf("ERR User '%s' not found", name))
	case spec == nil:
		return resp.AppendError(dst, fmt.Sprintf("ERR Command '%s' not found", args[0]))
	case err != nil:
		return resp.AppendError(dst, err.Error())
	}
	if v := u.Check(spec, args); !v.Allowed() && !v.Late() {
		return resp.AppendBulkString(dst, u.explain(v, spec, args))
	}
	return resp.AppendSimple(dst, "OK")
}
