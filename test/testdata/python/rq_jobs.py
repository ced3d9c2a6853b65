"""Runs RQ, with default options, through the port given."""

import sys
from datetime import timedelta

import redis
from rq import Queue, Retry, Worker, get_current_job
from rq.command import send_shutdown_command
from workers import running, wait_until


def count_run():
    job = get_current_job()
    return job.connection.hincrby("runs", job.id)


def double(number):
    count_run()
    return 2 * number


def add_dependencies():
    count_run()
    return sum(job.return_value() for job in get_current_job().fetch_dependencies())


def fail(times):
    if count_run() <= times:
        raise ValueError("on purpose")
    return "recovered"


def main():
    client = redis.Redis(port=int(sys.argv[1]))
    queue, urgent = Queue(connection=client), Queue("urgent", connection=client)
    jobs = queue.enqueue_many([Queue.prepare_data("rq_jobs.double", [n]) for n in range(6)])
    total = queue.enqueue("rq_jobs.add_dependencies", depends_on=jobs)
    flaky = queue.enqueue("rq_jobs.fail", 2, retry=Retry(max=2))
    broken = queue.enqueue("rq_jobs.fail", 1)
    later = queue.enqueue_in(timedelta(milliseconds=100), "rq_jobs.double", 50)
    canceled = queue.enqueue("rq_jobs.double", 0)
    canceled.cancel()
    assert queue.count == 8
    assert queue.deferred_job_registry.get_job_ids() == [total.id]
    assert queue.scheduled_job_registry.get_job_ids() == [later.id]
    assert queue.canceled_job_registry.get_job_ids() == [canceled.id]

    # Newer versions move a job to a second list if the worker has one queue, and pop it if it has more.
    with running(
        lambda: Worker([queue], connection=client).work(with_scheduler=True),
        lambda: Worker([urgent, queue], connection=client).work(),
    ):
        wait_until("the jobs finish", lambda: queue.finished_job_registry.count == 9)
        wait_until("one has failed", lambda: queue.failed_job_registry.get_job_ids() == [broken.id])
        queue.failed_job_registry.requeue(broken.id)
        first = urgent.enqueue("rq_jobs.double", 21)
        wait_until("two more finish", lambda: broken.is_finished and first.is_finished)

        wait_until("both workers are idle", lambda: [worker.get_state() for worker in Worker.all(connection=client)] == ["idle"] * 2)
        workers = Worker.all(connection=client)
        assert sum(worker.successful_job_count for worker in workers) == 11
        assert sum(worker.failed_job_count for worker in workers) == 3
        for worker in workers:
            send_shutdown_command(client, worker.name)

    finished = [*jobs, total, flaky, broken, later]
    assert [job.return_value() for job in [*finished, first]] == [0, 2, 4, 6, 8, 10, 30, "recovered", "recovered", 100, 42]
    runs = {job.id: 1 for job in [*finished, first]} | {flaky.id: 3, broken.id: 2}
    assert {job.decode(): int(count) for job, count in client.hgetall("runs").items()} == runs
    assert set(queue.finished_job_registry.get_job_ids()) == {job.id for job in finished}
    for rest in queue, queue.started_job_registry, queue.deferred_job_registry, queue.scheduled_job_registry, queue.failed_job_registry:
        assert rest.count == 0, rest
    assert Worker.count(connection=client) == 0
    total.delete()
    assert not client.exists(total.key) and total.id not in queue.finished_job_registry
    print("passed")


if __name__ == "__main__":  # The workers import this file for its jobs.
    main()
