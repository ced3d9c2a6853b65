package resp_test

import (
	"math"
	"math/rand/v2"
	"strconv"
	"testing"

	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
)

func TestDoublesOfEveryMagnitudeArePrintedAsRedisPrintsThem(t *testing.T) {
	redis := testkit.Dial(t, testkit.StartRedis(t, "--zset-max-listpack-entries", "0").Addr)
	random := rand.New(rand.NewPCG(1, 1))
	values := []float64{0, math.Copysign(0, -1), math.Inf(1), math.Inf(-1), math.MaxFloat64, math.SmallestNonzeroFloat64}
	for exponent := -1074; exponent < 1024; exponent++ {
		values = append(values, math.Ldexp(1, exponent), -math.Ldexp(1, exponent))
	}
	for range 50_000 {
		short, _ := strconv.ParseFloat(strconv.Itoa(random.IntN(1<<random.IntN(40)))+"e"+strconv.Itoa(random.IntN(60)-30), 64)
		values = append(values, short, math.Float64frombits(random.Uint64N(math.Float64bits(math.Inf(1)))))
	}
	add, ask := []string{"ZADD", "z"}, []string{"ZMSCORE", "z"}
	for i, value := range values {
		add, ask = append(add, strconv.FormatFloat(value, 'x', -1, 64), strconv.Itoa(i)), append(ask, strconv.Itoa(i))
	}
	redis.Expect(":"+strconv.Itoa(len(values))+"\r\n", add...)
	for i, want := range redis.Do(ask...).Elements {
		if got := resp.FormatDouble(nil, values[i]); string(got) != want.String() {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
