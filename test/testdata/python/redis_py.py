"""Uses redis-py, with default options, against the port given."""

import sys

import redis

client = redis.Redis(port=int(sys.argv[1]))
assert client.info()["redis_mode"] == "standalone"

client.mset({f"user:{n}": n for n in range(100)})
assert client.mget("user:7", "none", "user:8") == [b"7", None, b"8"]
assert len(set(client.scan_iter("user:*"))) == client.dbsize() == 100

pipe = client.pipeline(transaction=False)
assert pipe.incr("user:1").incr("user:2").execute() == [2, 3]
assert client.pipeline().incr("{a}1").expire("{a}1", 60).incr("{a}2").execute() == [1, True, 1]

pipe = client.pipeline().mset({"x": 1, "y": 2})
for n in range(10, 30):
    pipe.incr(f"user:{n}")
assert pipe.expire("x", 60).rename("y", "z").mget("x", "y", "z").execute() == [True, *range(11, 31), True, True, [b"1", None, b"2"]]
assert client.mget(f"user:{n}" for n in range(10, 30)) == [b"%d" % n for n in range(11, 31)]

tries = 0


def transfer(pipe):
    global tries
    tries += 1
    amount = int(pipe.get("user:5"))
    if tries == 1:
        client.set("user:5", 4)  # Another connection spoils the first try.
    pipe.multi()
    pipe.set("user:5", 0).incrby("user:6", amount)


assert client.transaction(transfer, "user:5", "user:6") == [True, 10] and tries == 2
assert client.register_script("return redis.call('GET', KEYS[1])")(keys=["user:6"]) == b"10"
with client.lock("lock", timeout=60):
    assert not client.lock("lock").acquire(blocking=False)

subscription = client.pubsub()
subscription.psubscribe("news.*")
messages = subscription.listen()
next(messages)
assert client.publish("news.today", "hello") == 1
assert next(messages)["data"] == b"hello"

client.rpush("second", "job")
assert client.brpop(["first", "second"]) == (b"second", b"job")
print("passed")
