package rdb

import (
	"fmt"
	"strconv"
	"strings"
)

// Version numbers the format. A server loads the versions up to its own, except
// that Valkey and Redis parted after [VersionRedis72].
type Version int

// The versions, each named after the first server to write it.
const (
	VersionRedis5  Version = 9
	VersionRedis70 Version = 10
	VersionRedis72 Version = 11
	VersionRedis74 Version = 12
	VersionRedis86 Version = 13
	VersionRedis88 Version = 14
	VersionValkey9 Version = 80
)

// VersionOf returns the newest version that a server loads, given the fields of
// its INFO server.
func VersionOf(info map[string]string) Version {
	release := func(field string) int {
		parts := strings.Split(info[field]+".", ".")
		major, _ := strconv.Atoi(parts[0])
		minor, _ := strconv.Atoi(parts[1])
		return major*100 + minor
	}
	switch redis := release("redis_version"); {
	case release("valkey_version") >= 900:
		return VersionValkey9
	case info["keyway_version"] != "": // Its store answers as Redis 7.2, but has hash field expiry.
		return VersionRedis74
	case redis >= 808:
		return VersionRedis88
	case redis >= 806:
		return VersionRedis86
	case redis >= 704:
		return VersionRedis74
	case redis >= 702:
		return VersionRedis72
	case redis >= 700:
		return VersionRedis70
	default:
		return VersionRedis5
	}
}

// Type says how a value is encoded.
type Type byte

// The types. Ziplists are what Redis wrote before 7.0, and are only read.
const (
	TypeString               Type = 0
	TypeList                 Type = 1
	TypeSet                  Type = 2
	TypeSortedSetText        Type = 3
	TypeHash                 Type = 4
	TypeSortedSet            Type = 5
	TypeModule               Type = 7
	TypeListZiplist          Type = 10
	TypeSetIntset            Type = 11
	TypeSortedSetZiplist     Type = 12
	TypeHashZiplist          Type = 13
	TypeListZiplists         Type = 14
	TypeStream               Type = 15
	TypeHashListpack         Type = 16
	TypeSortedSetListpack    Type = 17
	TypeListListpacks        Type = 18
	TypeStream2              Type = 19
	TypeSetListpack          Type = 20
	TypeStream3              Type = 21
	TypeHashExpiringValkey   Type = 22
	TypeHashExpiring         Type = 24
	TypeHashExpiringListpack Type = 25
	TypeStream4              Type = 26
	TypeStream5              Type = 27
	TypeArray                Type = 28
)

// Family is what a value is, whichever way it is encoded.
type Family uint8

// The families.
const (
	FamilyUnknown Family = iota
	FamilyString
	FamilyList
	FamilySet
	FamilySortedSet
	FamilyHash
	FamilyStream
	FamilyArray
	FamilyModule
)

func (f Family) String() string {
	return [...]string{"unknown", "string", "list", "set", "sorted set", "hash", "stream", "array", "module value"}[f]
}

// Family returns what a value of this type is.
func (t Type) Family() Family {
	switch t {
	case TypeString:
		return FamilyString
	case TypeList, TypeListZiplist, TypeListZiplists, TypeListListpacks:
		return FamilyList
	case TypeSet, TypeSetIntset, TypeSetListpack:
		return FamilySet
	case TypeSortedSet, TypeSortedSetText, TypeSortedSetZiplist, TypeSortedSetListpack:
		return FamilySortedSet
	case TypeHash, TypeHashZiplist, TypeHashListpack, TypeHashExpiring, TypeHashExpiringListpack, TypeHashExpiringValkey:
		return FamilyHash
	case TypeStream, TypeStream2, TypeStream3, TypeStream4, TypeStream5:
		return FamilyStream
	case TypeArray:
		return FamilyArray
	case TypeModule:
		return FamilyModule
	default:
		return FamilyUnknown
	}
}

// Version returns the lowest version that has this type, from [VersionRedis5] on.
func (t Type) Version() Version {
	switch t {
	case TypeHashListpack, TypeSortedSetListpack, TypeListListpacks, TypeStream2:
		return VersionRedis70
	case TypeSetListpack, TypeStream3:
		return VersionRedis72
	case TypeHashExpiring, TypeHashExpiringListpack:
		return VersionRedis74
	case TypeStream4:
		return VersionRedis86
	case TypeStream5, TypeArray:
		return VersionRedis88
	case TypeHashExpiringValkey:
		return VersionValkey9
	default:
		return VersionRedis5
	}
}

// LoadsIn reports whether a file or a server of the given version has this type.
func (t Type) LoadsIn(version Version) bool {
	needed := t.Version()
	isSameLine := needed <= VersionRedis72 || (needed >= VersionValkey9) == (version >= VersionValkey9)
	return t.Family() != FamilyUnknown && needed <= version && isSameLine
}

func (t Type) String() string { return fmt.Sprintf("%s (RDB type %d)", t.Family(), byte(t)) }
