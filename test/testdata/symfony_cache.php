<?php
// Uses Symfony's tag-aware cache through the port given, with its default options.
require "Symfony/Component/Cache/autoload.php";

use Symfony\Component\Cache\Adapter\RedisAdapter;
use Symfony\Component\Cache\Adapter\RedisTagAwareAdapter;

$redis = RedisAdapter::createConnection("redis://127.0.0.1:$argv[1]");

function expectKept(Redis $redis, string $after, callable $isKept): void
{
    $cache = new RedisTagAwareAdapter($redis, "app");
    foreach (range(0, 59) as $n) {
        if ($cache->getItem("item$n")->isHit() !== $isKept($n)) {
            throw new Exception("item $n is wrong after $after");
        }
    }
}

$cache = new RedisTagAwareAdapter($redis, "app");
foreach (range(0, 59) as $n) {
    $cache->save($cache->getItem("item$n")->set($n)->tag(["two" . $n % 2, "five" . $n % 5]));
}
expectKept($redis, "saving", fn ($n) => true);
$cache->invalidateTags(["two0"]);
expectKept($redis, "one tag", fn ($n) => $n % 2 === 1);
$cache->invalidateTags(["five0", "five1", "unused"]);
$cache->deleteItem("item3");
expectKept($redis, "three tags", fn ($n) => $n % 2 === 1 && $n % 5 > 1 && $n !== 3);
$cache->clear();
expectKept($redis, "clearing", fn ($n) => false);
echo "passed\n";
