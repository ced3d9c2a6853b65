package main

import (
	"context"
	"strconv"

	"keyway/bench/internal/rig"
)

// collectionKind is a command that adds to a collection, and its arguments for one element.
type collectionKind struct {
	name, command string
	element       func(key, index int) []string
}

// collections measures a million small collections of each type.
func (b *bench) collections(ctx context.Context) error {
	word := func(key, index int) string { return "item:" + strconv.Itoa(key+index*million) }
	var datasets []dataset
	for _, kind := range []collectionKind{
		{"hashes", "HSET", func(key, index int) []string { return []string{"field" + strconv.Itoa(index), word(key, index)} }},
		{"sets", "SADD", func(key, index int) []string { return []string{word(key, index)} }},
		{"sets of integers", "SADD", func(key, index int) []string { return []string{strconv.Itoa(key + index*million)} }},
		{"sorted sets", "ZADD", func(key, index int) []string { return []string{strconv.Itoa(key + index), word(key, index)} }},
		{"lists", "RPUSH", func(key, index int) []string { return []string{word(key, index)} }},
	} {
		datasets = append(datasets, kind.writtenWhole(3), kind.writtenWhole(20), kind.grownInTurns(5))
	}
	return b.compareResident(ctx, datasets)
}

func (k collectionKind) writtenWhole(length int) dataset {
	return dataset{name: k.title(length), commands: million, command: func(key int) []string {
		words := []string{k.command, rig.Key(key)}
		for index := range length {
			words = append(words, k.element(key, index)...)
		}
		return words
	}}
}

// grownInTurns adds an element to every key before the next to any, which is the worst
// order for an allocator: what one turn frees is too small for the next.
func (k collectionKind) grownInTurns(length int) dataset {
	return dataset{name: k.title(length) + ", grown in turns", commands: length * million, command: func(number int) []string {
		key := number % million
		return append([]string{k.command, rig.Key(key)}, k.element(key, number/million)...)
	}}
}

func (k collectionKind) title(length int) string {
	return "1M " + k.name + " with " + strconv.Itoa(length) + " elements"
}
