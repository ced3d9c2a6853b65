package conf

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"go.yaml.in/yaml/v3"
)

const (
	maxShownBytes = 80
	maxNumber     = math.MaxInt32
)

// decoder checks a setting and stores its value.
type decoder func(setting) error

// fields lists all that a mapping may hold.
type fields map[string]decoder

func (f fields) decode(s setting) error {
	entries, err := s.entries()
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if err := f.check(s, entry); err != nil {
			return err
		}
		if err := f[entry.key](entry.setting); err != nil {
			return err
		}
	}
	return nil
}

func (f fields) check(parent setting, e entry) error {
	if _, known := f[e.key]; known {
		return nil
	}
	allowed := strings.Join(slices.Sorted(maps.Keys(f)), ", ")
	// In {password:a,b} both "password:a" and "b" are keys without a value.
	if isNull(e.node) || strings.ContainsAny(e.key, ":= ") {
		parent.line = e.line
		return parent.errorf(`an entry is not a known "name: value"; the names allowed here are %s`, allowed)
	}
	return e.errorf("unknown setting; those allowed here are %s", allowed)
}

// shown quotes a bad value for an error, unless a password may have slipped into it:
// as part of a URL or a connection string, or from a wrongly indented line.
func shown(text string) string {
	if len(text) > maxShownBytes || strings.ContainsAny(text, "@= \n") || strings.Count(text, ":") > 1 {
		return "the value"
	}
	return strconv.Quote(text)
}

// scalar makes a decoder from a function that parses the text as it was written.
func scalar[T any](target *T, parse func(string) (T, error)) decoder {
	return func(s setting) error {
		text, err := s.text()
		if err == nil {
			*target, err = parse(text)
		}
		if err != nil {
			return s.errorf("%w", err)
		}
		return nil
	}
}

func (s setting) text() (string, error) {
	text := s.node.Value
	switch tag := s.node.ShortTag(); {
	case s.node.Kind != yaml.ScalarNode:
		return "", errors.New("must be a single value; put it in quotes if it starts with { or [, or ends with a colon")
	case tag == "!!null" && (text == "" || !s.source.literalNull):
		return "", errors.New("has no value; give one, in quotes if it starts with # or &, or remove the setting")
	case tag == "!!binary":
		return text, s.node.Decode(&text)
	case s.node.Style&yaml.TaggedStyle != 0 && tag != "!!str":
		return "", errors.New("starts with !, which YAML reads as a tag; put it in quotes")
	}
	return text, nil
}

func list[T any](target *[]T, decodeItem func(*T) decoder) decoder {
	return func(s setting) error {
		items, err := s.items()
		if err != nil {
			return err
		}
		for _, item := range items {
			var value T
			if err := decodeItem(&value)(item); err != nil {
				return err
			}
			*target = append(*target, value)
		}
		return nil
	}
}

func anyText(target *string) decoder {
	return scalar(target, func(text string) (string, error) { return text, nil })
}

func nonEmptyText(target *string) decoder {
	return scalar(target, func(text string) (string, error) {
		if text == "" {
			return "", errors.New("is empty; give a value or remove the setting")
		}
		return text, nil
	})
}

func name(target *string) decoder      { return scalar(target, nameOfAtMost(maxNameBytes)) }
func shardName(target *string) decoder { return scalar(target, nameOfAtMost(maxShardNameBytes)) }

func nameOfAtMost(bytes int) func(string) (string, error) {
	return func(text string) (string, error) {
		if text == "" || len(text) > bytes || strings.ContainsFunc(text, unicode.IsControl) {
			return "", fmt.Errorf("a name has 1 to %d bytes and no control characters", bytes)
		}
		return text, nil
	}
}

func number(target *int, lowest, highest int) decoder {
	return scalar(target, func(text string) (int, error) { return parseNumber(text, lowest, highest) })
}

func parseNumber(text string, lowest, highest int) (int, error) {
	value, err := strconv.Atoi(text)
	if err != nil || value < lowest || value > highest {
		return 0, fmt.Errorf("%s is not a whole number from %d to %d", shown(text), lowest, highest)
	}
	return value, nil
}

func boolean(target *bool) decoder {
	return scalar(target, func(text string) (bool, error) {
		switch strings.ToLower(text) {
		case "true", "yes", "on", "1":
			return true, nil
		case "false", "no", "off", "0":
			return false, nil
		}
		return false, fmt.Errorf("%s is not true or false", shown(text))
	})
}

// turnedOff decodes "on" or "off" for a feature that is on at the zero value.
func turnedOff(target *bool) decoder { return oneOf(target, map[string]bool{"on": false, "off": true}) }

func duration(target *time.Duration) decoder {
	return scalar(target, func(text string) (time.Duration, error) {
		value, err := time.ParseDuration(text)
		if err != nil || value != 0 && value < time.Millisecond {
			return 0, fmt.Errorf("%s is not a duration of at least 1ms with its unit, such as 400ms or 2s, or 0 for none", shown(text))
		}
		return value, nil
	})
}

// replacing is for a limit that, once the user sets it, also holds where a longer default did.
func replacing(longer *time.Duration, decode decoder) decoder {
	return func(s setting) error {
		*longer = 0
		return decode(s)
	}
}

func oneOf[T any](target *T, choices map[string]T) decoder {
	return scalar(target, func(text string) (T, error) {
		value, ok := choices[text]
		if !ok {
			return value, fmt.Errorf("%s is not one of %s", shown(text), strings.Join(slices.Sorted(maps.Keys(choices)), ", "))
		}
		return value, nil
	})
}

func byName[T fmt.Stringer](values ...T) map[string]T {
	choices := make(map[string]T, len(values))
	for _, value := range values {
		choices[value.String()] = value
	}
	return choices
}

func durationWithin(target *time.Duration, shortest, longest time.Duration) decoder {
	return scalar(target, func(text string) (time.Duration, error) {
		if value, err := time.ParseDuration(text); err == nil && value >= shortest && value <= longest {
			return value, nil
		}
		return 0, fmt.Errorf("%s is not a duration from %v to %v with its unit", shown(text), shortest, longest)
	})
}

func percentage(target *float64) decoder {
	return scalar(target, func(text string) (float64, error) {
		digits, marked := strings.CutSuffix(text, "%")
		if value, err := strconv.ParseFloat(strings.TrimSpace(digits), 64); marked && err == nil && value > 0 && value <= 100 {
			return value / 100, nil
		}
		return 0, fmt.Errorf("%s is not a percentage above 0 and up to 100 with its sign, such as 10%%", shown(text))
	})
}

func byteSize(target *int) decoder { return scalar(target, ParseByteSize) }

// ParseByteSize reads a size such as 64mb. The units are Redis's powers of 1024, in any letter case.
func ParseByteSize(text string) (int, error) {
	lower := strings.ToLower(text)
	digits := strings.TrimRight(lower, "kmgb")
	unit := map[string]int{"b": 1, "kb": 1 << 10, "mb": 1 << 20, "gb": 1 << 30}[lower[len(digits):]]
	if count, err := strconv.Atoi(strings.TrimSpace(digits)); err == nil && unit > 0 && count > 0 && count <= math.MaxInt/2/unit {
		return count * unit, nil
	}
	return 0, fmt.Errorf("%s is not a whole number above 0 with one of the units b, kb, mb and gb", shown(text))
}
