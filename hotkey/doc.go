// Package hotkey finds the keys that take much of a pool's traffic, and decides
// when they are copied. It has no I/O and no clock: time and randomness are
// passed in.
//
//	each loop            four times a second             each read and write
//	Sampler ---Take----> Detector.Update --> Judge ----> Gate
//	                     (which keys)        (worth it?) (is the copy current?)
//
// [Leases] and [Protection] protect the database behind a cache.
package hotkey
