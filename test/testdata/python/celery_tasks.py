"""Runs Celery, with default options, through the port given."""

import sys

import redis
from celery import Celery, chain, chord, group
from workers import running, wait_until

url = f"redis://127.0.0.1:{sys.argv[1]}/0"
app = Celery("tasks", broker=url, backend=url)
client = redis.from_url(url)


@app.task(name="add", bind=True)
def add(task, numbers):
    client.hincrby("runs", task.request.id)
    return sum(numbers)


@app.task(name="flaky", bind=True)
def flaky(task):
    if task.request.retries < 2:
        raise task.retry(countdown=0)
    return task.request.retries


@app.task(name="broken")
def broken():
    raise ValueError("on purpose")


def value(result):
    return result.get(timeout=40)


with running(lambda: app.worker_main(["worker", "--concurrency", "2"])):
    results = [add.delay([n, n]) for n in range(20)]
    assert [value(result) for result in results] == list(range(0, 40, 2))
    assert value(add.apply_async([[1, 2]], countdown=0.1)) == 3
    assert value(add.apply_async([[2, 2]], priority=6)) == 4
    assert value(flaky.delay()) == 2
    assert isinstance(broken.delay().get(timeout=40, propagate=False), ValueError)

    assert value(group(add.s([n]) for n in range(5))()) == list(range(5))
    chords = [chord(add.s([n, m]) for m in range(8))(add.s()) for n in range(3)]
    assert [value(result) for result in chords] == [28, 36, 44]
    assert value(chain(add.s([1]), group(add.si([2]), add.si([3])), add.s())()) == 5

    assert client.hvals("runs") == [b"1"] * (20 + 2 + 5 + 3 * 9 + 4)
    with app.connection() as connection:
        assert connection.default_channel.queue_declare("celery").message_count == 0
    wait_until("every task is acknowledged", lambda: not client.exists("unacked", "unacked_index"))
    assert len(app.control.ping(timeout=40, limit=1)) == 1
    app.control.shutdown()
print("passed")
