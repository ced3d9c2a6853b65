"""Uses Django's cache and sessions over django-redis, with default options, against the port given."""

import sys

from django.conf import settings

settings.configure(
    SECRET_KEY="test",
    CACHES={"default": {"BACKEND": "django_redis.cache.RedisCache", "LOCATION": f"redis://127.0.0.1:{sys.argv[1]}/1"}},
)

from django.contrib.sessions.backends.cache import SessionStore
from django.core.cache import cache

users = {f"user:{n}": {"id": n} for n in range(50)}
pages = {f"page:{n}": n for n in range(50)}
cache.set_many(users, timeout=600)
cache.set_many(pages, timeout=None)
assert cache.get_many([*users, "none", *pages]) == users | pages
assert all(0 < cache.ttl(key) <= 600 for key in users) and cache.ttl("page:1") is None

assert cache.incr("page:7", 3) == 10
assert not cache.add("page:7", 0) and cache.get_or_set("new", "made") == "made"
assert cache.incr_version("new") == 2 and cache.get("new") is None and cache.get("new", version=2) == "made"
with cache.lock("lock", timeout=60):
    assert not cache.lock("lock").acquire(blocking=False)

assert cache.delete_pattern("user:*") == 50
assert cache.delete_many([f"page:{n}" for n in range(10, 60)]) == 40
assert sorted(cache.keys("*")) == [f"page:{n}" for n in range(10)]

session = SessionStore()
session["user"] = 7
session.save()
assert SessionStore(session.session_key)["user"] == 7

cache.clear()
assert cache.keys("*") == []
print("passed")
