# Runs Sidekiq, with default options, through the port given. The worker process loads this file for its jobs.
require "sidekiq"
require "sidekiq/api"
require "sidekiq/scheduled"

class Count
  include Sidekiq::Worker

  def perform(name, failures = 0)
    raise "on purpose" if Sidekiq.redis { |redis| redis.hincrby("runs", name, 1) } <= failures
  end
end

class Wait
  include Sidekiq::Worker

  def perform = Sidekiq.redis { |redis| redis.blpop("go-on", timeout: 50) }
end

return if Sidekiq.server?

def expect(got, want)
  raise "got #{got.inspect}, want #{want.inspect}" unless got == want
end

def wait_until(what)
  deadline = Time.now + 40
  until yield
    raise "gave up waiting until #{what}" if Time.now > deadline
    sleep 0.05
  end
end

def runs = Sidekiq.redis { |redis| redis.hgetall("runs") }.transform_values(&:to_i)

def stats(*names) = Sidekiq::Stats.new.then { |all| names.map { |name| all.public_send(name) } }

ENV["REDIS_URL"] = "redis://127.0.0.1:#{ARGV.fetch(0)}/0"
plain = (1..20).map { |n| "plain #{n}" }
plain.first(10).each { |name| Count.perform_async(name) }
Count.perform_bulk(plain.last(10).map { |name| [name] })
Count.perform_async("flaky", 1)
Count.set(retry: 0).perform_async("broken", 1)
Count.perform_in(0.5, "later")
Count.set(queue: "unserved").perform_async("never")
Wait.perform_async
expect(Sidekiq::Stats.new.queues, {"default" => 23, "unserved" => 1})
Sidekiq::Queue.new("unserved").clear

worker = spawn("sidekiq", "--require", File.expand_path(__FILE__))
begin
  wait_until("two jobs have failed") { stats(:retry_size, :dead_size) == [1, 1] }
  Sidekiq::RetrySet.new.retry_all
  wait_until("the other jobs have run") do
    Sidekiq::Scheduled::Enq.new.enqueue_jobs # The worker would first do this after 10 seconds.
    runs.values.sum >= 24
  end

  # Only a heartbeat lists the process and its jobs, updates the counters, and fetches a signal.
  wait_until("the process is listed") { Sidekiq::ProcessSet.new.size == 1 }
  Sidekiq::ProcessSet.new.each(&:stop!)
  wait_until("a heartbeat has counted the jobs, and lists the one that still runs") do
    stats(:processed, :failed) == [24, 2] &&
      Sidekiq::WorkSet.new.map { |_, _, work| work["payload"]["class"] } == ["Wait"] &&
      Sidekiq::ProcessSet.new.map { |process| [process["pid"], process["busy"]] } == [[worker, 1]]
  end
  Sidekiq.redis { |redis| redis.rpush("go-on", 1) }
  wait_until("the worker stops") { Process.wait(worker, Process::WNOHANG) }
  worker = nil
  expect($?.exitstatus, 0)
ensure
  Process.kill("KILL", worker) if worker
end

expect(runs, [*plain, "broken", "later"].to_h { |name| [name, 1] }.merge("flaky" => 2))
expect(stats(:processed, :failed, :enqueued, :scheduled_size, :retry_size, :processes_size), [25, 2, 0, 0, 0, 0])
expect(Sidekiq::DeadSet.new.map(&:args), [["broken", 1]])
expect(Sidekiq::Queue.all.map(&:name), ["default"])
puts "passed"
